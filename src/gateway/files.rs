//! Stores a caller's uploads, and the files of agents that users fetch by a link.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use uuid::Uuid;

use super::{Caller, Gateway};
use crate::responses::not_found;
use crate::share::Tenant;
use crate::store::{EvictionClass, Key, Retention, WriteIf};
use crate::stored::{FileInfo, StoredFile};
use crate::turn::{
    Error, ErrorCode, File, FileSource, Message, Part, Reservation, TurnWriter, decode_base64,
    unix_millis, unix_now,
};

/// The list of a caller's uploads is one record, which each upload writes anew.
const MAX_UPLOADS: usize = 10_000;
const MAX_NAME_BYTES: usize = 255;
const ENCODED_IN_LINK: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub struct Files<'a>(pub &'a Caller);

/// Whoever knows the id of a linked file may have it.
fn link_key(id: &str) -> Key {
    Key::new("linked file", &[id.as_bytes()])
}

impl Gateway {
    /// The file, and the memory that it counts as.
    pub async fn linked_file(&self, id: &str) -> Result<(StoredFile, Reservation), Error> {
        let limit = self.snapshot().config.limits.memory;
        let memory = Reservation::new(&self.memory, Tenant::NONE, limit);
        let (file, _) = self.store.get_within(link_key(id), &memory).await?;
        Ok((file.ok_or_else(|| not_found("file", id))?, memory))
    }
}

impl Files<'_> {
    fn key(&self, kind: &str, id: &str) -> Key {
        Key::new(kind, &[self.0.owner.id().as_bytes(), id.as_bytes()])
    }

    fn retention(&self) -> Retention {
        let ttl = self.0.snapshot.config.session_ttl;
        Retention { tenant: self.0.tenant, ttl, eviction: EvictionClass::Normal }
    }

    /// A file with a new id that cannot be guessed. Ids sort by age.
    pub fn new_file(
        &self,
        name: Option<&str>,
        media_type: Option<&str>,
        content: Vec<u8>,
    ) -> StoredFile {
        let shortened = |text: &str| text[..text.floor_char_boundary(MAX_NAME_BYTES)].to_owned();
        let now = unix_now();
        let info = FileInfo {
            id: format!("file-{:012x}{}", unix_millis(), Uuid::new_v4().simple()),
            name: name.map(shortened),
            media_type: media_type.map(shortened),
            purpose: String::new(),
            bytes: content.len(),
            created_at: now,
            expires_at: now.saturating_add(self.retention().ttl.as_secs()),
        };
        StoredFile { info, content }
    }

    pub async fn upload(&self, file: &StoredFile) -> Result<(), Error> {
        if self.list().await?.len() >= MAX_UPLOADS {
            let message = format!("You have {MAX_UPLOADS} files, which is the most. Delete some.");
            return Err(Error::new(ErrorCode::RequestTooLarge, message));
        }
        let key = self.key("file", &file.info.id);
        let ttl = Duration::from_secs(file.info.expires_at - file.info.created_at);
        let retention = Retention { ttl, ..self.retention() };
        self.0.gateway.store.put(key, file, retention, WriteIf::Absent).await?;
        self.change_list(|list| list.push(file.info.clone())).await
    }

    /// Oldest first.
    pub async fn list(&self) -> Result<Vec<FileInfo>, Error> {
        let found = self.0.gateway.store.get_within(self.key("files", ""), &self.0.memory).await?;
        let mut list: Vec<FileInfo> = found.0.unwrap_or_default();
        list.retain(|info| info.expires_at > unix_now());
        Ok(list)
    }

    async fn change_list(&self, change: impl Fn(&mut Vec<FileInfo>)) -> Result<(), Error> {
        let update = |list: &mut Vec<FileInfo>| {
            list.retain(|info| info.expires_at > unix_now());
            change(list);
            list.sort_by(|one, other| one.id.cmp(&other.id));
            self.retention()
        };
        self.0.gateway.store.update(self.key("files", ""), update).await.map(drop)
    }

    pub async fn get(&self, id: &str) -> Result<StoredFile, Error> {
        let found = self.0.gateway.store.get_within(self.key("file", id), &self.0.memory).await?;
        found.0.ok_or_else(|| not_found("file", id))
    }

    pub async fn delete(&self, id: &str) -> Result<(), Error> {
        if self.list().await?.iter().all(|info| info.id != id) {
            self.get(id).await?;
        }
        self.0.gateway.store.delete(self.key("file", id)).await?;
        self.change_list(|list| list.retain(|info| info.id != id)).await
    }

    /// Replaces each `file_id` in the messages by its file. One that is gone is an error if
    /// `required`, and else leaves only a mention.
    pub(super) async fn load(&self, messages: &mut [Message], required: bool) -> Result<(), Error> {
        let mut bytes_left = self.0.snapshot.config.limits.body;
        for part in messages.iter_mut().rev().flat_map(|message| &mut message.parts) {
            let Part::File(file) = part else { continue };
            let Some(id) = file.upload_id() else { continue };
            let found = Box::pin(self.get(id)).await.and_then(|found| {
                let message = "The files of the request are over `limits.body` together.";
                let left = bytes_left.checked_sub(found.info.bytes);
                bytes_left = left.ok_or_else(|| Error::new(ErrorCode::RequestTooLarge, message))?;
                Ok(found)
            });
            *part =
                match found {
                    Ok(StoredFile { info: FileInfo { name, media_type, .. }, content }) => {
                        let source = FileSource::Base64(BASE64_STANDARD.encode(content));
                        Part::File(File { name, media_type, source })
                    }
                    Err(Error {
                        code: ErrorCode::NotFound | ErrorCode::RequestTooLarge, ..
                    }) if !required => Part::Text(file.mention()),
                    Err(error) => return Err(error),
                };
        }
        Ok(())
    }

    /// Stores the files that wait in a turn's log, and puts their links there. A file that cannot
    /// be stored stays as it is, so nothing is lost. `linked` gets the keys of the records.
    pub(super) async fn link_waiting(&self, output: &TurnWriter, linked: &Mutex<Vec<Key>>) {
        while let Some(file) = output.waiting_file() {
            let link = self.link(file, linked).await.inspect_err(|error| {
                let detail = error.detail.as_deref().unwrap_or(&error.message);
                tracing::warn!(detail, "an agent's file could not be stored, and stays a data URL");
            });
            output.release_file(link.ok());
        }
    }

    async fn link(&self, file: File, linked: &Mutex<Vec<Key>>) -> Result<String, Error> {
        let content = decode_base64(file.source.as_str());
        let content = content.map_err(|why| Error::invalid("file", why.to_string()))?;
        let stored = self.new_file(file.name.as_deref(), file.media_type.as_deref(), content);
        let FileInfo { id, name, .. } = &stored.info;
        linked.lock().push(link_key(id));
        self.0.gateway.store.put(link_key(id), &stored, self.retention(), WriteIf::Absent).await?;
        let base = self.0.snapshot.config.public_url.as_deref().unwrap_or_default();
        // A name of only dots would be read as a step in the path.
        let name = name.as_deref().filter(|name| !name.trim_matches('.').is_empty());
        let name = utf8_percent_encode(name.unwrap_or("file"), ENCODED_IN_LINK);
        Ok(format!("{base}/files/{id}/{name}"))
    }
}
