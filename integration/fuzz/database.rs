//! No database file may cause a panic, a loop, a large allocation, or an error with a control character.
#![no_main]

use std::io::Cursor;

use muster_backup::{Contents, Error};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    match Contents::read(Cursor::new(file)) {
        Ok(contents) => assert_eq!(Contents::read_members(Cursor::new(file)).unwrap().peer_urls, contents.peer_urls),
        Err(error) => assert!(matches!(&error, Error::Damaged(why) if !why.contains(char::is_control)), "{error}"),
    }
});
