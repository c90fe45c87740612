//! What a configuration is read from: environment variables and files.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};

use crate::digest::Digest;

/// Notes each file that is read or looked for, so that a change can be found without parsing.
pub struct Env<'a> {
    variable: &'a dyn Fn(&str) -> Option<String>,
    files: RefCell<SourceFiles>,
}

/// Files with the digest of their content, or `None` for those that could not be read.
#[derive(Clone, Default, PartialEq)]
pub struct SourceFiles(Vec<(PathBuf, Option<Digest>)>);

impl<'a> Env<'a> {
    pub fn new(variable: &'a dyn Fn(&str) -> Option<String>) -> Self {
        Self { variable, files: RefCell::default() }
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        (self.variable)(name)
    }

    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.files.borrow_mut().read(path)
    }

    pub fn exists(&self, path: &Path) -> bool {
        self.read(path).is_ok() || path.exists()
    }

    pub fn into_files(self) -> SourceFiles {
        self.files.into_inner()
    }
}

impl SourceFiles {
    fn read(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        let content = std::fs::read(path);
        if self.0.iter().all(|(known, _)| known != path) {
            self.0.push((path.into(), content.as_ref().ok().map(|bytes| Digest::of([bytes]))));
        }
        content
    }

    /// Whether each file that both have read had the same content.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let agrees = |own: &(PathBuf, _)| other.0.iter().all(|file| file.0 != own.0 || file == own);
        self.0.iter().all(agrees)
    }

    /// The same files as they are now. Unlike events from the system, this also notices a swapped
    /// symbolic link, and a change on a network or container mount.
    pub fn read_again(&self) -> Self {
        let mut current = Self::default();
        self.0.iter().for_each(|(path, _)| drop(current.read(path)));
        current
    }
}
