//! `init`: writes a small project that `up` runs.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

const FILES: [(&str, &str); 4] = [
    ("vystak.yaml", include_str!("../../starter/vystak.yaml")),
    ("tools/get_weather.py", include_str!("../../starter/tools/get_weather.py")),
    ("tools/get_time.py", include_str!("../../starter/tools/get_time.py")),
    ("tools/requirements.txt", include_str!("../../starter/tools/requirements.txt")),
];

pub fn init(folder: &Path) -> Result<()> {
    for (name, _) in FILES {
        let path = folder.join(name);
        ensure!(!path.exists(), "{} exists already, so nothing was written", path.display());
    }
    let (provider, model_name, note) = choose_model();
    let model = format!("main:\n    provider: {provider}\n    model_name: {model_name}");
    let write = || {
        fs::create_dir_all(folder.join("tools"))?;
        FILES.iter().try_for_each(|(name, text)| {
            fs::write(folder.join(name), text.replace("main: MODEL", &model))
        })
    };
    write().with_context(|| format!("cannot write to {}", folder.display()))?;
    let folder = if folder == "." { "this folder".into() } else { folder.to_string_lossy() };
    println!("Wrote a coordinator, two specialists and their tools.\n{note}\n");
    println!("To start them, run this in {folder}:\n  vystak-gateway up");
    Ok(())
}

/// A provider as YAML, one of its models, and what to tell the user.
fn choose_model() -> (&'static str, &'static str, &'static str) {
    let is_set = |name| std::env::var(name).is_ok_and(|key| !key.trim().is_empty());
    if is_set("ANTHROPIC_API_KEY") {
        (
            "{type: anthropic}",
            "claude-sonnet-4-6",
            "They use Anthropic, with your ANTHROPIC_API_KEY.",
        )
    } else if is_set("OPENAI_API_KEY") {
        ("{type: openai}", "gpt-5.4-mini", "They use OpenAI, with your OPENAI_API_KEY.")
    } else {
        (
            r#"{type: openai, base_url: "${OPENAI_BASE_URL:-http://127.0.0.1:8080/v1}"}"#,
            "local",
            "Neither ANTHROPIC_API_KEY nor OPENAI_API_KEY is set, so they use a local server, such as \
             llama.cpp's,\nat OPENAI_BASE_URL or else http://127.0.0.1:8080/v1. For another, edit `models` in vystak.yaml.",
        )
    }
}
