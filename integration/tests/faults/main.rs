//! The end-to-end tests that CI has no time for: full and slow disks, failing buckets, moved members, and more crashes.
//! `make test-faults` runs them. Their labs are set up like those of `e2e`.

mod addresses;
mod alarms;
mod buckets;
mod crashes_in_joins;
mod crashes_in_space;
mod full_disks;
mod nospace;
mod offsite;
mod progress;
mod slow_disks;
mod stalls;
