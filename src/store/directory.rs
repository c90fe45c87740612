//! The data directory: a file that names the format, and the database beside it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

const FORMAT: &str = "1";
const DATABASE_DIR: &str = "store";

/// Creates the directory if needed, refuses an unknown format, and returns the database's path.
pub fn prepare(dir: &Path) -> Result<PathBuf> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(dir)?;
    let file = dir.join("format");
    match fs::read_to_string(&file) {
        Ok(format) if format.trim() == FORMAT => {}
        Ok(format) => bail!(
            "it has format {:.20}, and this release reads format {FORMAT}; upgrade the gateway",
            format.trim()
        ),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            // A full disk must not leave an empty file under the real name.
            let new = dir.join("format.new");
            fs::write(&new, format!("{FORMAT}\n"))?;
            fs::rename(new, file)?;
        }
        Err(error) => bail!(error),
    }
    Ok(dir.join(DATABASE_DIR))
}

/// fjall syncs its journal under the lock that every write needs. Syncing it here first keeps
/// that pause short, and bounds what a power cut can lose.
pub fn sync_journals(dir: &Path) -> io::Result<()> {
    for entry in dir.join(DATABASE_DIR).read_dir()? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "jnl") {
            File::open(path)?.sync_data()?;
        }
    }
    Ok(())
}
