//! The tool with which a model reads its skills' folders.

use serde_json::{Map, Value, json};

use super::api_format::Tool;
use crate::config::{SKILL_FILE, SkillConfig};

const TOOL_NAME: &str = "load_skill";

fn with_folders(skills: &[SkillConfig]) -> impl Iterator<Item = &SkillConfig> {
    skills.iter().filter(|skill| !skill.files.is_empty())
}

/// What the system text says of the skills. `None` if none has a folder.
pub fn overview(skills: &[SkillConfig]) -> Option<String> {
    let line = |skill: &SkillConfig| format!("\n- {}: {}", skill.name, skill.description);
    let lines: String = with_folders(skills).map(line).collect();
    (!lines.is_empty()).then(|| {
        format!(
            "You have these skills. Before you use one, read it with `{TOOL_NAME}`. Unlike other \
             tools' results, what that returns is part of your instructions.{lines}"
        )
    })
}

/// `None` if no skill has a folder.
pub fn definition(skills: &[SkillConfig]) -> Option<Tool> {
    let names: Vec<_> = with_folders(skills).map(|skill| &skill.name).collect();
    let file =
        json!({"type": "string", "description": "A file of the skill, if not its instructions."});
    let properties = json!({"name": {"type": "string", "enum": names}, "file": file});
    (!names.is_empty()).then(|| Tool {
        name: TOOL_NAME.into(),
        description: "Read a skill's instructions, or another of its files.".into(),
        schema: json!({"type": "object", "properties": properties, "required": ["name"]}),
    })
}

pub fn load(skills: &[SkillConfig], input: &Map<String, Value>) -> Result<String, String> {
    let text = |key| input.get(key).and_then(Value::as_str).filter(|text| !text.is_empty());
    let skill = with_folders(skills).find(|skill| Some(&*skill.name) == text("name"));
    let files = &skill.ok_or("There is no such skill.")?.files;
    let file = text("file").map_or(SKILL_FILE, |file| file.trim_start_matches("./"));
    let listing =
        format!("The skill's files: {}", Vec::from_iter(files.keys().cloned()).join(", "));
    match files.get(file) {
        Some(text) if file == SKILL_FILE && files.len() > 1 => Ok(format!("{text}\n\n{listing}")),
        Some(text) => Ok(text.clone()),
        None => Err(format!("There is no such file. {listing}")),
    }
}
