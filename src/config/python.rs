//! A hosted agent's Python tools: the files in `tools/` that its skills name, and their secrets.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use regex::Regex;

use super::reader::{Section, Value};
use super::{Env, Fingerprint, SkillConfig};
use crate::digest::Digest;
use crate::pattern::pattern;

pub const REQUIREMENTS_FILE: &str = "tools/requirements.txt";
const DEFAULT_TOOL_TIMEOUT: Duration = Duration::from_secs(60);

static IMPORT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^[ \t]*(?:from|import) [^\n(#]*(?:\([^)]*\))?"));

#[derive(Clone, PartialEq)]
pub struct PythonConfig {
    /// The folder that holds `tools/`.
    pub project: PathBuf,
    pub tools: BTreeSet<String>,
    pub requirements: Option<String>,
    pub secrets: Vec<(String, String)>,
    /// How long a call may take, not counting its waits for other agents.
    pub timeout: Duration,
}

impl PythonConfig {
    /// `None` if no skill names a Python tool.
    pub(super) fn read(
        agent: &Section<'_>,
        skills: &[SkillConfig],
        fingerprint: &mut Fingerprint,
    ) -> Result<Option<Self>> {
        let (env, project) = (agent.value.env(), agent.value.directory());
        let secrets = agent.list("secrets", read_secret)?.into_iter().flatten().collect();
        let timeout = agent.get_or("tool_timeout", DEFAULT_TOOL_TIMEOUT, Value::duration)?;
        let names = skills.iter().flat_map(|skill| &skill.tools);
        let has_file = |name: &&String| env.exists(&project.join(format!("tools/{name}.py")));
        let tools: BTreeSet<_> =
            names.filter(|name| name.chars().all(is_word_char)).filter(has_file).cloned().collect();
        if tools.is_empty() {
            return Ok(None);
        }
        let modules = tools.iter().cloned().chain(["__init__".into()]).collect();
        add_modules(fingerprint, modules, &project, env)?;
        let file = project.join(REQUIREMENTS_FILE);
        let requirements = env.exists(&file).then(|| env.read_text(&file)).transpose()?;
        fingerprint.add(REQUIREMENTS_FILE, Digest::of(&requirements));
        Ok(Some(Self { project, tools, requirements, secrets, timeout }))
    }
}

fn read_secret(entry: Value<'_>) -> Result<Option<(String, String)>> {
    let name = entry.get("name").unwrap_or(entry).text()?;
    let value = entry.env().variable(&name);
    if value.is_none() {
        entry.warn_once(&format!("the secret {name} is not set, so no tool gets it"));
    }
    Ok(value.map(|value| (name, value)))
}

/// Adds these modules to the fingerprint, and those of the project that they import. Any word of an
/// import statement is taken for a module's name.
fn add_modules(
    fingerprint: &mut Fingerprint,
    mut pending: BTreeSet<String>,
    project: &Path,
    env: &Env<'_>,
) -> Result<()> {
    while let Some(module) = pending.pop_first() {
        let package = project.join("tools").join(&module);
        let mut files = if package.is_dir() { env.files_in(&package)? } else { Vec::new() };
        files.retain(|file| file.extension().is_some_and(|extension| extension == "py"));
        let single = [package, project.join(&module)].map(|path| path.with_extension("py"));
        files.extend(single.into_iter().filter(|file| module != "vystak" && env.exists(file)));
        for file in files {
            let source = env.read(&file)?;
            if fingerprint.add(file.strip_prefix(project)?.to_string_lossy(), Digest::of([&source]))
            {
                let source = String::from_utf8_lossy(&source);
                let imports = IMPORT.find_iter(source.trim_start_matches('\u{feff}'));
                let words = imports.flat_map(|found| found.as_str().split(|c| !is_word_char(c)));
                pending.extend(words.filter(|word| !word.is_empty()).map(str::to_owned));
            }
        }
    }
    Ok(())
}

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
