//! End-to-end tests of full and slow disks, which mostly wait, and are too long for CI. `make test-faults` runs them.

mod alarms;
mod full_disks;
mod slow_disks;
