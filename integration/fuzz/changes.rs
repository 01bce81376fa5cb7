//! No change log may cause a panic, a loop, a large allocation, or an error with a control character.
#![no_main]

use muster_backup::{
    Error, Recipients,
    log::{Frame, Frames, Header, MAGIC, Record},
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The checksums keep nearly all random bytes out of a frame's body, so the input is also tried as that body.
    let mut sound: Vec<u8> = MAGIC.to_vec();
    Frame::new(Header::default(), input, &Recipients::default()).unwrap().append_to(&mut sound);
    assert_eq!(read(&sound, false).unwrap(), 1);
    for may_be_torn in [false, true] {
        assert!(read(input, may_be_torn).err().is_none_or(|error| !error.to_string().contains(char::is_control)));
    }
});

fn read(file: &[u8], may_be_torn: bool) -> Result<usize, Error> {
    let (mut frames, mut count) = (Frames::new(file, may_be_torn), 0);
    while let Some(frame) = frames.read()? {
        Record::all_in(&frame.records(None)?).for_each(drop);
        count += 1;
    }
    assert!(frames.offset <= file.len() as u64);
    Ok(count)
}
