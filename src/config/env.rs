//! What a configuration is read from: environment variables and files.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use walkdir::{DirEntry, WalkDir};

use super::dotenv;
use crate::digest::Digest;

/// Each file in a listed folder is read again twice a second.
const MAX_FOLDER_FILES: usize = 1000;

/// Notes each file that is read or looked for, so that a change can be found without parsing.
pub struct Env<'a> {
    variable: &'a dyn Fn(&str) -> Option<String>,
    dotenv: RefCell<HashMap<String, String>>,
    files: RefCell<SourceFiles>,
}

/// Files with the digest of their content, or `None` for those that could not be read.
#[derive(Clone, Default, PartialEq)]
pub struct SourceFiles(Vec<(PathBuf, Option<Digest>)>);

impl<'a> Env<'a> {
    pub fn new(variable: &'a dyn Fn(&str) -> Option<String>) -> Self {
        Self { variable, dotenv: RefCell::default(), files: RefCell::default() }
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        (self.variable)(name).or_else(|| self.dotenv.borrow().get(name).cloned())
    }

    /// Adds the variables of a `.env` file, if it exists. Those of the environment win.
    pub fn load_dotenv(&self, path: &Path) -> Result<()> {
        // Some people keep a Python environment in a folder of that name.
        if self.exists(path) && !path.is_dir() {
            let variables = dotenv::parse(&self.read_text(path)?);
            self.dotenv.replace(variables.with_context(|| path.display().to_string())?);
        }
        Ok(())
    }

    /// The text of a file in UTF-8, or in the encoding that its byte order mark names.
    pub fn read_text(&self, path: &Path) -> Result<String> {
        let bytes = self.read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!is_malformed, "{} is not UTF-8; save it as UTF-8", path.display());
        Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
    }

    /// The files in a folder and below it, in order, without hidden ones and Python's caches.
    pub fn files_in(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        self.files.borrow_mut().note(folder, || digest_of(folder));
        let (files, name) = (files_in(folder), folder.display());
        ensure!(files.len() <= MAX_FOLDER_FILES, "{name} has more than {MAX_FOLDER_FILES} files");
        Ok(files)
    }

    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let content = std::fs::read(path);
        self.files.borrow_mut().note(path, || match &content {
            Ok(bytes) => Some(Digest::of([bytes])),
            Err(_) => digest_of(path),
        });
        content
    }

    pub fn exists(&self, path: &Path) -> bool {
        self.read(path).is_ok() || path.exists()
    }

    pub fn into_files(self) -> SourceFiles {
        self.files.into_inner()
    }
}

impl SourceFiles {
    fn note(&mut self, path: &Path, digest: impl FnOnce() -> Option<Digest>) {
        if self.0.iter().all(|(known, _)| known != path) {
            self.0.push((path.into(), digest()));
        }
    }

    /// Whether each file that both have read had the same content.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let agrees = |own: &(PathBuf, _)| other.0.iter().all(|file| file.0 != own.0 || file == own);
        self.0.iter().all(agrees)
    }

    /// The same files as they are now. Unlike events from the system, this also notices a swapped
    /// symbolic link, and a change on a network or container mount.
    pub fn read_again(&self) -> Self {
        Self(self.0.iter().map(|(path, _)| (path.clone(), digest_of(path))).collect())
    }
}

/// The digest of a file's content, or of the names of the files in a folder.
fn digest_of(path: &Path) -> Option<Digest> {
    if path.is_dir() {
        let files = files_in(path);
        return Some(Digest::of(files.iter().map(|file| file.as_os_str().as_encoded_bytes())));
    }
    std::fs::read(path).ok().map(|bytes| Digest::of([bytes]))
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let is_wanted = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        !name.starts_with('.') && name != "__pycache__"
    };
    let walk = WalkDir::new(folder).min_depth(1).follow_links(true).sort_by_file_name();
    let entries = walk.into_iter().filter_entry(is_wanted).flatten();
    let files = entries.filter(|entry| entry.file_type().is_file());
    files.map(DirEntry::into_path).take(MAX_FOLDER_FILES + 1).collect()
}
