//! End-to-end tests of disks and buckets that are full, slow or failing. They mostly wait, and are too long for CI.
//! `make test-faults` runs them.

mod alarms;
mod buckets;
mod crashes_in_space;
mod full_disks;
mod offsite;
mod slow_disks;
