use super::*;

fn env(name: &str) -> Option<String> {
    (name != "UNSET").then(|| format!("value-of-{name}"))
}

fn load(bytes: impl AsRef<[u8]>, agents: &[&str]) -> Result<Config, String> {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("g.yaml");
    std::fs::write(&file, bytes).unwrap();
    let agents = agents.iter().map(|flag| flag.parse().unwrap()).collect();
    let hide_dir = |text: &str| text.replace(&format!("{}/", dir.path().display()), "");
    let flags = Flags { file: Some(file), agents, ..Flags::default() };
    let mut config = Config::load(&flags, &env).map_err(|error| hide_dir(&format!("{error:#}")))?;
    config.warnings = config.warnings.iter().map(|warning| hide_dir(warning)).collect();
    Ok(config)
}

fn example(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("config").join(name))
        .unwrap()
}

const AGENT: &str = "agents:\n  - name: a\n    url: http://h\n";

#[test]
fn every_example_loads_without_warnings() {
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("config").read_dir().unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert_eq!(load(example(&name), &[]).unwrap().warnings, [""; 0], "{name}");
    }
}

#[test]
fn the_full_example_shows_the_defaults() {
    let mut full = load(example("full.yaml"), &[]).unwrap();
    let billing = full.agents.split_off(1).remove(0);
    assert_eq!(full, load(example("minimal.yaml"), &[]).unwrap());
    assert_eq!(billing.headers["authorization"], "Bearer value-of-BILLING_TOKEN");
    assert_eq!((billing.history, billing.timeout.as_secs()), (History::Replay, 1800));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = format!("{AGENT}  - name: météo\n    url: http://i\n");
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants: [Vec<u8>; 4] = [
        clean.replace('\n', "\r\n").into(),
        format!("\u{feff}{clean}").into(),
        format!("---\ngateway:\n{clean}    timeout:\n    headers:\n").into(),
        utf16,
    ];
    for variant in variants {
        assert_eq!(load(variant, &[]).unwrap(), load(&clean, &[]).unwrap());
    }
}

#[test]
fn faults_are_named_with_their_place() {
    let cases = [
        ("    timout: 5s\n", "g.yaml:4:5: unknown key `timout`; did you mean `timeout`?"),
        ("    timeout: 5\n", "g.yaml:4:14: timeout: expected a time above zero with its unit"),
        ("    history: all\n", "g.yaml:4:14: history: expected one of agent, replay"),
        ("    headers: {A: '${UNSET}'}\n", "A: the environment variable UNSET is not set"),
        ("  - name: a\n    url: http://i\n", "two agents are named 'a'"),
        ("  - name: b\n    url: localhost:9\n", "url: expected a URL that starts with http://"),
        ("  - name: b\n", "'b' has no `url`"),
        (
            "gateway:\n  colour: red\n",
            "g.yaml:5:3: unknown key `colour`; the keys here are listen,",
        ),
        ("gateway: {limits: {body: lots}}\n", "body: expected a size above zero"),
        ("agents: []\n", "duplicate"),
    ];
    for (addition, message) in cases {
        let error = load(format!("{AGENT}{addition}"), &[]).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
    assert!(load("", &[]).unwrap_err().starts_with("no agents to serve"));
}

#[test]
fn other_keys_are_warnings_and_vystaks_are_accepted() {
    let config = load(format!("{AGENT}    instructions: Say ${{UNSET}}\n    colour: red\n"), &[]);
    assert_eq!(config.unwrap().warnings, ["g.yaml:5:5: unknown key `colour` is ignored"]);
}

#[test]
fn variables_have_defaults_and_an_escape() {
    let config = load(format!("{AGENT}    headers: {{A: '${{UNSET:-x}} $${{B}} $C'}}\n"), &[]);
    assert_eq!(config.unwrap().agents[0].headers["a"], "x ${B} $C");
}

#[test]
fn an_agent_flag_moves_a_configured_agent_or_adds_one() {
    let config = load(format!("{AGENT}    timeout: 5s\n"), &["a=http://moved", "b=http://new"]);
    let agents = config.unwrap().agents;
    assert_eq!((agents[0].url.as_str(), agents[0].timeout.as_secs()), ("http://moved/", 5));
    assert_eq!(agents[1].name, "b");
}
