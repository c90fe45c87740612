//! Message parts: read leniently from any dialect, and written strictly in a given one.

use std::borrow::Cow;

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Dialect, rest_03};
use crate::turn::{File, FileSource, Part};

/// A string that is borrowed unless it has escapes. A bare `Cow` in an `Option` never borrows.
#[derive(Debug, Deserialize)]
pub struct CowStr<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// The text of an optional field, where empty means not set.
pub fn non_empty<'s>(field: &'s Option<CowStr<'_>>) -> Option<&'s str> {
    field.as_ref().map(|text| &*text.0).filter(|text| !text.is_empty())
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WirePart<'a> {
    #[serde(borrow)]
    pub text: Option<CowStr<'a>>,
    pub data: Option<Box<Value>>,
    pub metadata: Option<&'a RawValue>,
    file: Option<Box<LegacyFile>>,
    raw: Option<Box<str>>,
    url: Option<Box<str>>,
    filename: Option<Box<str>>,
    media_type: Option<Box<str>>,
}

/// The `file` object of a part before A2A 1.0.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LegacyFile {
    bytes: Option<Box<str>>,
    uri: Option<Box<str>>,
    name: Option<Box<str>>,
    mime_type: Option<Box<str>>,
}

impl<'a> WirePart<'a> {
    pub fn from_text(text: CowStr<'a>) -> Self {
        Self { text: Some(text), ..Self::default() }
    }

    /// The file or structured data in this part, if it has either.
    pub fn into_attachment(self) -> Option<Part> {
        let (bytes, url, name, media_type) = match self.file {
            Some(file) => (file.bytes, file.uri, file.name, file.mime_type),
            None => (self.raw, self.url, self.filename, self.media_type),
        };
        let drop_empty =
            |field: Option<Box<str>>| field.filter(|text| !text.is_empty()).map(String::from);
        let (name, media_type) = (drop_empty(name), drop_empty(media_type));
        match drop_empty(bytes).map(FileSource::Base64).or(drop_empty(url).map(FileSource::Url)) {
            Some(source) => Some(Part::File(File { name, media_type, source })),
            None => self.data.map(|data| Part::Data(*data)),
        }
    }
}

/// Serializes parts in a dialect.
pub struct OutgoingParts<'a> {
    pub parts: &'a [Part],
    pub dialect: Dialect,
    pub file_dialect: Dialect,
    /// For each of the parts.
    pub metadata: Option<&'a Value>,
}

impl Serialize for OutgoingParts<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.parts.iter().map(|part| match part {
            Part::File(_) => OutgoingPart(self.file_dialect, part, self.metadata),
            _ => OutgoingPart(self.dialect, part, self.metadata),
        }))
    }
}

struct OutgoingPart<'a>(Dialect, &'a Part, Option<&'a Value>);

impl Serialize for OutgoingPart<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(dialect, part, metadata) = *self;
        if dialect == Dialect::V03Rest {
            return rest_03::encode_part(part).serialize(serializer);
        }
        let mut map = serializer.serialize_map(None)?;
        let kind = match part {
            Part::Text(_) => "text",
            Part::File(_) => "file",
            Part::Data(_) => "data",
        };
        match dialect {
            Dialect::V1 | Dialect::V1Rest | Dialect::V03Rest => {}
            Dialect::V03 => map.serialize_entry("kind", kind)?,
            Dialect::V01 => map.serialize_entry("type", kind)?,
        }
        match part {
            Part::Text(text) => map.serialize_entry(kind, text)?,
            Part::Data(data) if dialect.is_v1() || data.is_object() => {
                map.serialize_entry(kind, data)?;
            }
            Part::Data(data) => map.serialize_entry(kind, &json!({ "value": data }))?,
            Part::File(file) if dialect.is_v1() => {
                for (key, value) in file_fields(file, ["raw", "url", "filename", "mediaType"]) {
                    map.serialize_entry(key, value)?;
                }
            }
            Part::File(file) => {
                let fields = file_fields(file, ["bytes", "uri", "name", "mimeType"]);
                map.serialize_entry(kind, &fields.collect::<std::collections::BTreeMap<_, _>>())?;
            }
        }
        if let Some(metadata) = metadata {
            map.serialize_entry("metadata", metadata)?;
        }
        map.end()
    }
}

fn file_fields<'a>(
    file: &'a File,
    [bytes, url, name, media_type]: [&'a str; 4],
) -> impl Iterator<Item = (&'a str, &'a String)> {
    let source = match &file.source {
        FileSource::Base64(text) => (bytes, Some(text)),
        FileSource::Url(text) => (url, Some(text)),
    };
    [source, (name, file.name.as_ref()), (media_type, file.media_type.as_ref())]
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
}
