//! Settings for the ways of a client. They go under `gateway`, or on the client's key.

use anyhow::Result;
use reqwest::StatusCode;

use super::reader::{Section, SectionKeys};

pub const KEYS: SectionKeys = SectionKeys::strict("transcripts failure_status");

#[derive(Clone, Copy, Default, PartialEq)]
pub struct ClientConfig {
    /// `transcripts: loose`.
    pub loose_transcripts: bool,
    /// The HTTP status of a failure that may have reached the agent.
    pub failure_status: Option<StatusCode>,
}

impl ClientConfig {
    /// What the section leaves out stays as in `self`.
    pub fn with(mut self, section: &Section) -> Result<Self> {
        section.set("transcripts", &mut self.loose_transcripts, |it| {
            it.one_of(&[("exact", false), ("loose", true)])
        })?;
        section.set("failure_status", &mut self.failure_status, |it| it.parse(status).map(Some))?;
        Ok(self)
    }
}

fn status(text: &str) -> Result<StatusCode, &'static str> {
    let status = text.parse().ok().filter(|it: &StatusCode| (400..600).contains(&it.as_u16()));
    status.ok_or("expected an HTTP status from 400 to 599, such as 424")
}
