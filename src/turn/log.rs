//! The events of one turn. Text is kept as ranges of two growing strings, so that passing a token
//! on allocates nothing.

use std::collections::VecDeque;
use std::time::Instant;

use super::{End, Event, File, FileSource, Item, SessionRef};

#[derive(Default)]
pub struct Log {
    pub session: Option<SessionRef>,
    pub end: Option<End>,
    /// The writer has gone without an end. Another gateway may still follow the agent's task.
    pub is_cut_off: bool,
    /// How many events live readers may see before the turn has a proper end. `None` for all.
    pub shown: Option<usize>,
    /// Files are to become links.
    pub links_files: bool,
    /// The entries of the files that wait for their links. Readers stop at the first.
    waiting_files: VecDeque<usize>,
    pub first_event_at: Option<Instant>,
    /// The bytes of all events.
    pub size: usize,
    entries: Vec<Entry>,
    pub answer: String,
    progress: String,
}

/// A text entry holds where its text ends in `answer` or `progress`.
enum Entry {
    Answer(usize),
    Progress(usize),
    /// With its size.
    Item(Box<(Item, usize)>),
}

/// How far one reader has read.
#[derive(Default)]
pub struct Cursor {
    entry: usize,
    answer: usize,
    progress: usize,
    item_bytes: usize,
}

impl Cursor {
    pub fn bytes_read(&self) -> usize {
        self.answer + self.progress + self.item_bytes
    }
}

impl Log {
    pub fn add(&mut self, event: Event<'_>) {
        let (entry, size) = match event {
            _ if self.end.is_some() => return,
            Event::Answer("") | Event::Progress("") => return,
            Event::Answer(text) => (Entry::Answer(append(&mut self.answer, text)), text.len()),
            Event::Progress(text) => {
                (Entry::Progress(append(&mut self.progress, text)), text.len())
            }
            Event::Item(item) => {
                let size = item.size();
                if self.links_files
                    && matches!(item, Item::File(File { source: FileSource::Base64(_), .. }))
                {
                    self.waiting_files.push_back(self.entries.len());
                }
                (Entry::Item(Box::new((item.clone(), size))), size)
            }
        };
        self.entries.push(entry);
        self.size += size;
        self.first_event_at.get_or_insert_with(Instant::now);
    }

    /// Tokens of a few bytes each take less room than their entries.
    pub fn memory_bytes(&self) -> usize {
        self.size + self.entries.len() * size_of::<Entry>()
    }

    /// How many events are in their final form.
    pub fn len(&self) -> usize {
        self.waiting_files
            .front()
            .filter(|_| self.end.is_none())
            .map_or(self.entries.len(), |at| *at)
    }

    pub fn waiting_file(&self) -> Option<&File> {
        let Entry::Item(sized) = &self.entries[*self.waiting_files.front()?] else { return None };
        if let Item::File(file) = &sized.0 { Some(file) } else { None }
    }

    pub fn release_file(&mut self, link: Option<String>) {
        if let Some((at, link)) = self.waiting_files.pop_front().zip(link)
            && let Entry::Item(sized) = &mut self.entries[at]
            && let Item::File(file) = &mut sized.0
        {
            file.source = FileSource::Url(link);
        }
    }

    pub fn unread(&self, cursor: &Cursor, live: bool) -> usize {
        let shown = self.shown.filter(|_| live && (self.end.is_none() || self.is_cut_off));
        shown.unwrap_or(self.len()).saturating_sub(cursor.entry)
    }

    /// The events after the cursor, which moves with the iterator.
    pub fn read<'a>(&'a self, cursor: &'a mut Cursor) -> impl Iterator<Item = Event<'a>> {
        let range = |start: &mut usize, end| std::mem::replace(start, end)..end;
        self.entries[cursor.entry..].iter().map(move |entry| {
            cursor.entry += 1;
            match entry {
                Entry::Answer(end) => Event::Answer(&self.answer[range(&mut cursor.answer, *end)]),
                Entry::Progress(end) => {
                    Event::Progress(&self.progress[range(&mut cursor.progress, *end)])
                }
                Entry::Item(sized) => {
                    cursor.item_bytes += sized.1;
                    Event::Item(&sized.0)
                }
            }
        })
    }
}

/// Returns the new length.
fn append(all: &mut String, text: &str) -> usize {
    all.push_str(text);
    all.len()
}
