use proptest::prelude::*;

use super::*;

fn env(name: &str) -> Option<String> {
    (!["UNSET", "VYSTAK_NATS_URL"].contains(&name)).then(|| format!("value-of-{name}"))
}

fn load(bytes: impl AsRef<[u8]>, agents: &[&str]) -> Result<Config, String> {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("g.yaml");
    std::fs::write(&file, bytes).unwrap();
    let agents = agents.iter().map(|flag| flag.parse().unwrap()).collect();
    let hide_dir = |text: &str| text.replace(&format!("{}/", dir.path().display()), "");
    let flags = Flags { file: Some(file), agents, ..Flags::default() };
    let mut config =
        Config::load(&flags, &Env::new(&env)).map_err(|error| hide_dir(&format!("{error:#}")))?;
    config.warnings = config.warnings.iter().map(|warning| hide_dir(warning)).collect();
    Ok(config)
}

#[track_caller]
fn assert_error(file: impl AsRef<[u8]>, agents: &[&str], words: &str) {
    let error = load(file, agents).err().unwrap();
    assert!(error.contains(words), "{error}");
}

fn load_from_env(variables: &[(&str, &str)]) -> Config {
    let env = |name: &str| Some(variables.iter().find(|pair| pair.0 == name)?.1.to_owned());
    Config::load(&Flags::default(), &Env::new(&env)).unwrap()
}

#[test]
fn a_file_that_is_not_utf8_is_refused_with_its_line() {
    let file = b"agents:\n- name: a\n  description: Z\xfcrich\n";
    assert_error(file, &[], "g.yaml:3: this line is not UTF-8");
}

#[test]
fn a_change_shows_in_the_source_files_even_if_a_file_was_missing() {
    let dir = tempfile::tempdir().unwrap();
    let (file, env) = (dir.path().join("vystak.yaml"), Env::new(&env));
    std::fs::write(&file, "agents: [{name: a, url: 'http://a'}]").unwrap();
    Config::load(&Flags { file: Some(file), ..Flags::default() }, &env).unwrap();
    let files = env.into_files();
    assert!(files.read_again() == files);
    std::fs::write(dir.path().join("vystak.base.yaml"), "").unwrap();
    assert!(files.read_again() != files);
}

fn example(name: &str) -> String {
    std::fs::read_to_string(Path::new(EXAMPLES).join(name)).unwrap()
}

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config");
const AGENT: &str = "agents:\n  - name: a\n    url: http://h\n";

#[test]
fn every_example_loads_without_warnings() {
    for entry in std::fs::read_dir(EXAMPLES).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if name != "slack-manifest.yaml" {
            assert_eq!(load(example(&name), &[]).unwrap().warnings, [""; 0], "{name}");
        }
    }
}

#[test]
fn the_full_example_shows_the_defaults() {
    let mut full = load(example("full.yaml"), &[]).unwrap();
    let billing = full.agents.split_off(1).remove(0);
    assert!(full == load(example("minimal.yaml"), &[]).unwrap());
    assert_eq!(billing.http.headers["authorization"], "Bearer value-of-BILLING_TOKEN");
    assert_eq!((billing.history, billing.timeout.as_secs()), (Some(HistoryMode::Replay), 1800));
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
        assert!(load(&variant, &[]).unwrap() == load(&clean, &[]).unwrap(), "{variant:?}");
    }
}

#[test]
fn errors_give_their_position() {
    let cases = [
        ("    timout: 5s\n", "g.yaml:4:5: unknown key `timout`; did you mean `timeout`?"),
        ("    timeout: 5\n", "g.yaml:4:14: timeout: expected a time above zero with its unit"),
        ("    history: all\n", "g.yaml:4:14: history: expected one of agent, replay"),
        ("    headers: {A: '${UNSET}'}\n", "A: the environment variable UNSET is not set"),
        ("  - name: a\n    url: http://i\n", "two agents are named 'a'"),
        ("  - name: b\n    url: localhost:9\n", "url: expected a URL that starts with http://"),
        ("  - name: b\n", "'b' has no `url`"),
        ("gateway:\n  hue: red\n", "g.yaml:5:3: unknown key `hue`; the keys here are listen,"),
        ("gateway: {limits: {body: lots}}\n", "body: expected a size above zero"),
        ("agents: []\n", "duplicate"),
        ("gateway:\n  keys:\n  # - {name: k, key: k}\n", "g.yaml:5:3: `keys` is empty"),
    ];
    for (addition, message) in cases {
        assert_error(format!("{AGENT}{addition}"), &[], message);
    }
    assert!(load("", &[]).err().unwrap().starts_with("no agents to serve"));
}

#[test]
fn an_unknown_agent_key_is_a_warning() {
    let config = load(format!("{AGENT}    instructions: Say ${{UNSET}}\n    colour: red\n"), &[]);
    let [warning] = &config.unwrap().warnings[..] else { panic!("expected one warning") };
    assert!(warning.starts_with("g.yaml:5:5: unknown key `colour` is ignored;"), "{warning}");
}

#[test]
fn variables_have_defaults_and_an_escape() {
    let config = load(format!("{AGENT}    headers: {{A: '${{UNSET:-x}} $${{B}} $C'}}\n"), &[]);
    assert_eq!(config.unwrap().agents[0].http.headers["a"], "x ${B} $C");
}

#[test]
fn an_agent_flag_moves_a_configured_agent_or_adds_one() {
    let config = load(format!("{AGENT}    timeout: 5s\n"), &["a=http://moved", "b=http://new"]);
    let agents = config.unwrap().agents;
    assert_eq!((agents[0].urls[0].as_str(), agents[0].timeout.as_secs()), ("http://moved/", 5));
    assert_eq!(agents[1].name.short, "b");
}

const PROJECT: &str = "
platforms:
  local: {type: docker, provider: docker}
  bus: {namespace: prod, transport: {type: nats}}
agents:
  - {name: Weather_Agent, platform: local, default_model: m, framework: f, port: 8001}
  - {name: twin, platform: local}
  - {name: twin, platform: bus}
  - {name: hosted, model: {provider: {type: openai}, model_name: m}}
channels:
  - {name: slack, type: slack, agents: [Weather_Agent]}
  - {name: chat, type: chat, platform: bus, agents: [twin, hosted], config: {port: 8090}}
";

#[test]
fn a_vystak_project_gives_names_addresses_and_what_is_offered() {
    let config = load(PROJECT, &[]).unwrap();
    let show = |agent: &AgentConfig| {
        let address = agent.urls.first().map_or("here", |url| url.as_str());
        format!("{} {address} {}", config.label(agent), config.offers(agent))
    };
    let expected = [
        "Weather_Agent http://vystak-weather-agent:8001/a2a false",
        "twin.agents.default http://vystak-twin:8000/a2a false",
        "twin nats://vystak-nats:4222 true",
        "hosted here true",
    ];
    assert_eq!(config.agents.iter().map(show).collect::<Vec<_>>(), expected);
    assert_eq!((config.listen.port(), config.warnings.len()), (8090, 0));
    let choices = "ambiguous; use one of twin.agents.default, twin.agents.prod";
    assert_error(PROJECT, &["twin=http://h"], choices);
    let file = format!("{PROJECT}gateway: {{listen: 1}}");
    let moved = load(file, &["twin.agents.prod=http://h"]).unwrap();
    assert_eq!((moved.agents[2].urls[0].as_str(), moved.listen.port()), ("http://h/", 1));
}

#[test]
fn a_slack_channel_offers_nothing_over_chat() {
    let file = |settings| format!("{AGENT}channels: [{{type: slack, {settings}}}]");
    let config = load(file(""), &[]).unwrap();
    assert!(!config.offers(&config.agents[0]));
    assert_eq!(config.slack_credentials().unwrap().bot_token, "value-of-SLACK_BOT_TOKEN");
    for (settings, words) in [
        ("dm_policy: shut", "expected one of open, allowlist, disabled"),
        ("dm_polcy: disabled", "did you mean `dm_policy`"),
        ("agents: [], default_agent: a", "not among the channel's `agents`"),
        ("config: {api_url: 'ws://h'}", "expected a URL"),
    ] {
        assert_error(file(settings), &[], words);
    }
}

#[test]
fn a_project_overrides_its_overlay_and_its_base_file() {
    let dir = tempfile::tempdir().unwrap();
    let files = [
        ("vystak.base.yaml", "platforms: {p: {namespace: base, type: docker}}\nport: 1"),
        ("vystak.env.value-of-VYSTAK_ENV.yaml", "platforms: {p: {namespace: stage}}\nport: 2"),
        ("vystak.yaml", "name: solo\nplatform: p\nport: 3\ninstructions: Be brief."),
    ];
    files.iter().for_each(|(name, text)| std::fs::write(dir.path().join(name), text).unwrap());
    let flags = Flags { file: Some(dir.path().join("vystak.yaml")), ..Flags::default() };
    let agent = Config::load(&flags, &Env::new(&env)).unwrap().agents.remove(0);
    assert_eq!(agent.name.to_string(), "solo.agents.stage");
    assert_eq!(agent.urls[0].port(), Some(3));
}

#[test]
fn a_route_table_is_found_through_each_variable() {
    let table = r#"{"w": {"canonical": "w.agents.prod", "address": "http://w:8000/a2a"},
        "bus": {"address": "vystak.default.agents.bus.tasks"}, "old": "http://old:8000"}"#;
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("routes.json");
    std::fs::write(&file, table).unwrap();
    let settings = r#"{"port": 81, "default_agent": "w"}"#;
    std::fs::write(dir.path().join("channel_config.json"), settings).unwrap();
    let file = file.to_str().unwrap();
    let cases = [
        (vec![("VYSTAK_ROUTES_JSON", table)], "0.0.0.0:8080"),
        (vec![("ROUTES_PATH", file), ("HOST", "::1"), ("PORT", "82")], "[::1]:82"),
        (vec![("VYSTAK_CONFIG_DIR", dir.path().to_str().unwrap())], "0.0.0.0:81"),
    ];
    for (variables, listen) in cases {
        let config = load_from_env(&variables);
        let agents = config.agents.iter().map(|agent| format!("{} {}", agent.name, agent.urls[0]));
        let expected = [
            "w.agents.prod http://w:8000/a2a",
            "bus.agents.default nats://vystak-nats:4222",
            "old.agents.default http://old:8000/a2a",
        ];
        assert_eq!(agents.collect::<Vec<_>>(), expected);
        assert_eq!(config.listen.to_string(), listen);
    }
}

fn nats_targets(config: &Config) -> Vec<String> {
    let show = |agent: &AgentConfig| {
        let (cluster, subject) = agent.nats_target().unwrap().unwrap();
        let token = cluster.effective_auth().token.unwrap_or_default();
        format!("{} {subject} {token}", cluster.address())
    };
    config.agents.iter().map(show).collect()
}

#[test]
fn an_agent_on_nats_has_servers_a_subject_and_credentials() {
    let file = "
gateway: {nats: {token: usual}}
platforms: {p: {namespace: Prod, transport: {type: nats, config: {subject_prefix: my.app}}}}
agents:
  - {name: Big_One, platform: p}
  - {name: b, url: 'nats://h:1, tls://i:2', subject: x.y, nats: {token: own}}
  - {name: c, url: ['nats://inline@h:1', 'nats://i:2']}";
    let expected = [
        "nats://vystak-nats:4222 my.app.prod.agents.big-one.tasks usual",
        "nats://h:1,tls://i:2 x.y own",
        "nats://h:1,nats://i:2 vystak.default.agents.c.tasks inline",
        "nats://j:3 vystak.default.agents.d.tasks usual",
    ];
    assert_eq!(nats_targets(&load(file, &["d=nats://j:3"]).unwrap()), expected);
    for subject in ["a.*", "a.>", "a b", "a..b", ".a", &"a".repeat(257)] {
        let file = format!("agents: [{{name: a, url: 'nats://h', subject: '{subject}'}}]");
        assert_error(file, &[], "expected a NATS subject");
    }
    assert_error("agents: [{name: a, url: ['nats://h', 'http://h']}]", &[], "both HTTP and NATS");
}

#[test]
fn a_route_table_follows_vystaks_transport_variables() {
    let table = r#"{"a": {"address": "given.subject"}, "b": {"canonical": "bee.agents.prod"},
        "c": "http://c:8000"}"#;
    let config = load_from_env(&[
        ("VYSTAK_ROUTES_JSON", table),
        ("VYSTAK_TRANSPORT_TYPE", "nats"),
        ("VYSTAK_NATS_URL", "nats://t@h:1"),
        ("VYSTAK_NATS_SUBJECT_PREFIX", "app"),
    ]);
    let subjects = ["given.subject", "app.prod.agents.bee.tasks", "app.default.agents.c.tasks"];
    assert_eq!(nats_targets(&config), subjects.map(|subject| format!("nats://h:1 {subject} t")));
}

#[test]
fn no_error_shows_a_secret() {
    let entries = [
        "{name: k, key:s3cr3t}",
        "{name: k, s3cr3t}",
        "{name: k, key: sha256:s3cr3t}",
        "{name: k, key: s3cr3t, rate: fast}",
        "{name: k, key: s3cr3t, agents: [nobody]}",
        "{name: 'k:1', key: s3cr3t}",
        "{name: k, key: s3cr3t}, {name: l, key: s3cr3t}",
        "{name: k, key: 's3cr3t}",
        "{name: k, key: *s3cr3t}",
        "{name: k, key: '${s3cr3t'}",
        "{name: k, key: ''}",
        "{name: k, key: 0x1F}",
        "{name: k, key: 1e999}",
        "{name: k, key: s3cr3t, agents: }",
        "s3cr3t",
    ];
    for entry in entries {
        let error = load(format!("{AGENT}gateway:\n  keys: [{entry}]"), &[]).err().unwrap();
        assert!(error.starts_with("g.yaml:"), "{error}");
        assert!(!error.contains("s3cr3t") && !error.contains("1e999"), "{error}");
    }
}

#[test]
fn no_file_causes_a_panic() {
    let seeds = [example("full.yaml"), example("production.yaml"), PROJECT.to_owned()];
    let fragments: Vec<_> =
        "|:|[|]|{|}|- |\n|\t|'|${|&a |*a|é|0|1e999|99999999999y|\0".split('|').collect();
    let edit = (any::<prop::sample::Index>(), 0..30usize, prop::sample::select(fragments));
    let config = crate::seeded(3, 1000);
    proptest!(config, |(seed in 0..seeds.len(), edits in prop::collection::vec(edit, 1..4))| {
        let mut bytes = seeds[seed].clone().into_bytes();
        for (at, len, fragment) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..bytes.len().min(at + len), fragment.bytes());
        }
        if let Err(error) = load(bytes, &[]) {
            prop_assert!(error.starts_with("g.yaml:") || error.starts_with("no agents"), "{}", error);
        }
    });
}

fn load_project(files: &[(&str, &str)], host_all: bool) -> Result<Config> {
    let dir = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(dir.path().join(name), text).unwrap());
    let flags = Flags { file: Some(dir.path().join(files[0].0)), host_all, ..Flags::default() };
    Config::load(&flags, &Env::new(&|name| (name == "ANTHROPIC_API_KEY").then(|| "real".into())))
}

#[test]
fn a_single_agent_with_channels_is_hosted_by_up_and_called_by_serve() {
    let file = "name: solo\nplatform: {type: docker}\nchannels: [{name: api, type: api}]\n\
                model: {provider: {type: anthropic}, model_name: m}\nvault: {name: v}\n\
                workspace: {name: w}\nskills: [{name: s, tools: [fs.edit, fs.readFile]}]";
    let dotenv = "# Any line ending.\rANTHROPIC_API_URL=http://proxy/\r\nANTHROPIC_API_KEY=other\n";
    let files = [("vystak.yaml", file), (".env", dotenv)];
    assert_eq!(
        load_project(&files, false).unwrap().agents[0].urls[0].host_str(),
        Some("vystak-solo")
    );

    let config = load_project(&files, true).unwrap();
    let model = &config.agents[0].hosted.as_ref().unwrap().model;
    assert_eq!(
        (model.base_url.as_str(), model.api_key.as_deref()),
        ("http://proxy/", Some("real"))
    );
    assert!(
        config.warnings[1].ends_with(": `vault`, `workspace`, `fs.*`"),
        "{:?}",
        config.warnings
    );
}

#[test]
fn a_project_in_python_gets_advice() {
    let error = load_project(&[("vystak.py", "import vystak")], true).err().unwrap();
    assert!(error.to_string().contains("describe its agents in a vystak.yaml"), "{error}");
}
