//! A hosted agent's skills: spelled out in the file, or a folder with a `SKILL.md`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};

use super::Fingerprint;
use super::reader::{ConfigReader, SectionKeys, Value};
use super::yaml::Node;
use crate::digest::Digest;

pub const SKILL_FILE: &str = "SKILL.md";
/// Any larger file of a skill's folder is left out.
const MAX_FILE_BYTES: u64 = 60 << 10;

const SKILL: SectionKeys = SectionKeys {
    known: "name description prompt tools path needs_approval",
    vystak: "version requires dependencies",
    strict: false,
};

#[derive(Clone, Default, PartialEq)]
pub struct SkillConfig {
    pub name: String,
    pub description: String,
    pub prompt: String,
    pub tools: Vec<String>,
    pub needs_approval: Vec<String>,
    /// The text files of its folder, by their path in it. The model reads them when it needs them.
    pub files: BTreeMap<String, String>,
}

impl SkillConfig {
    pub(super) fn read(value: Value<'_>, fingerprint: &mut Fingerprint) -> Result<Self> {
        let mut skill = match value.is_map() {
            true => Self::read_inline(value)?,
            false => Self { name: value.text()?, ..Self::default() },
        };
        let path = value.get("path").map(Value::text).transpose()?;
        let must_have_folder = path.is_some() || !value.is_map();
        let path = path.unwrap_or_else(|| format!("skills/{}", skill.name));
        let folder = value.directory().join(&path);
        // As in Vystak, a skill that is spelled out wins over a folder of its name.
        let is_spelled_out = !skill.tools.is_empty() || !skill.prompt.is_empty();
        if must_have_folder || !is_spelled_out && value.env().exists(&folder.join(SKILL_FILE)) {
            skill
                .read_folder(&folder, value)
                .map_err(|why| value.error(format_args!("{why:#}")))?;
        }
        for (name, text) in &skill.files {
            fingerprint.add(format!("{path}/{name}"), Digest::of([text]));
        }
        Ok(skill)
    }

    fn read_inline(value: Value<'_>) -> Result<Self> {
        let skill = value.section(&[&SKILL])?;
        Ok(Self {
            name: skill.require("name")?.text()?,
            description: skill.get_or("description", String::new(), Value::text)?,
            prompt: skill.get_or("prompt", String::new(), Value::prompt)?,
            tools: skill.list("tools", Value::text)?,
            needs_approval: skill.list("needs_approval", Value::text)?,
            files: BTreeMap::new(),
        })
    }

    fn read_folder(&mut self, folder: &Path, entry: Value<'_>) -> Result<()> {
        let (env, skill_file) = (entry.env(), folder.join(SKILL_FILE));
        let (text, name) = (env.read_text(&skill_file)?, skill_file.display().to_string());
        let (head, _) =
            text.split_once("\n---").filter(|_| text.starts_with("---")).with_context(|| {
                format!("{name} must start with a `description` between two lines of `---`")
            })?;
        let (head, reader) = (Node::parse(&name, head.as_bytes())?, ConfigReader::new(env));
        let head = reader.root(&head);
        let description = head.get("description");
        self.description =
            description.with_context(|| format!("{name} has no `description`"))?.prompt()?;
        for (key, names) in
            [("tools", &mut self.tools), ("needs_approval", &mut self.needs_approval)]
        {
            for name in head.get(key).map_or(Ok(Vec::new()), Value::list)? {
                names.push(name.text()?);
            }
        }
        for file in env.files_in(folder)? {
            if file.metadata()?.len() > MAX_FILE_BYTES {
                let why = format!("{} is larger than {MAX_FILE_BYTES} bytes", file.display());
                anyhow::ensure!(file != skill_file, why);
                entry.warn_once(&format!("{why}, so the model cannot read it"));
            } else if let Ok(text) = env.read_text(&file) {
                let path = file.strip_prefix(folder)?.to_string_lossy().replace('\\', "/");
                self.files.insert(path, text);
            }
        }
        Ok(())
    }
}
