//! Files that callers have uploaded, and files that agents have returned.

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct FileInfo {
    pub id: String,
    pub name: Option<String>,
    pub media_type: Option<String>,
    pub purpose: String,
    pub bytes: usize,
    /// In Unix seconds, as is `expires_at`.
    pub created_at: u64,
    pub expires_at: u64,
}

#[derive(Serialize, Deserialize)]
pub struct StoredFile {
    pub info: FileInfo,
    #[serde(with = "serde_bytes")]
    pub content: Vec<u8>,
}
