//! No write-ahead log may cause a panic, a loop, a large allocation, or an error with a control character.
#![no_main]

use muster_backup::{Error, wal::Log};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let mut log = Log::default();
    match log.take_file(file, true) {
        Ok(()) => assert!(log.last_kept_index() >= log.committed_index && !log.is_ahead_of(log.last_kept_index())),
        Err(error) => assert!(matches!(&error, Error::Damaged(why) if !why.contains(char::is_control)), "{error}"),
    }
});
