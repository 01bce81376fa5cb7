//! No database file may cause a panic, a loop, a large allocation, or an error with a control character.
#![no_main]

use std::io::Cursor;

use muster_backup::{Contents, Error, peer_urls_in};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    match Contents::read(Cursor::new(file)) {
        Ok(contents) => assert_eq!(peer_urls_in(Cursor::new(file)).unwrap(), contents.peer_urls),
        Err(error) => assert!(matches!(&error, Error::Damaged(why) if !why.contains(char::is_control)), "{error}"),
    }
});
