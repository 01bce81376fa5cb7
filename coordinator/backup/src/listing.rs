//! A file, as a folder or a bucket lists it.

#[derive(Clone, Debug)]
pub struct Listed {
    pub name: String,
    pub size: u64,
    /// In Unix seconds.
    pub modified: u64,
}
