//! The command line.

mod chat;
mod check;
mod reload;
mod serve;
mod signals;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::FalseyValueParser;
use clap::{Args, Parser, Subcommand};
use tokio::runtime::Builder;

use crate::config::{Config, Flags, NatsConfig, parse_listen, parse_store};
use crate::telemetry::{Log, LogFormat};

/// A gateway between OpenAI clients and A2A agents. With no command, it runs the demo.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    demo: Place,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the built-in, rule-based agents. Needs no file, key or network
    Demo(Place),
    /// Serve your own agents
    Serve(Source),
    /// Check the configuration and contact each agent, without running a turn
    Check {
        #[command(flatten)]
        source: Source,
        /// Contact nothing
        #[arg(long, env = "VYSTAK_GATEWAY_OFFLINE", value_parser = FalseyValueParser::new())]
        offline: bool,
    },
    /// Chat in the terminal, through a running gateway
    Chat {
        /// Such as vystak/assistant-agent
        model: String,
        /// The gateway's address
        #[arg(long, env = "VYSTAK_GATEWAY_URL", default_value = "http://127.0.0.1:18080")]
        url: url::Url,
        /// An API key, if the gateway has keys
        #[arg(long, env = "VYSTAK_GATEWAY_KEY", hide_env_values = true)]
        key: Option<String>,
    },
}

#[derive(Args)]
struct Source {
    /// The configuration file [default without --agent: a Vystak route table, or vystak.yaml]
    #[arg(long, value_name = "FILE", env = "VYSTAK_GATEWAY_CONFIG")]
    config: Option<PathBuf>,
    /// An A2A agent to serve as the model vystak/NAME, or another address for a configured one.
    /// The same name again adds a replica
    #[arg(long, value_name = "NAME=URL", value_delimiter = ',')]
    #[arg(env = "VYSTAK_GATEWAY_AGENT", hide_env_values = true)]
    agent: Vec<String>,
    #[command(flatten)]
    place: Place,
}

#[derive(Args, Clone)]
struct Place {
    /// The address to listen on; port 0 picks a free one [default: 127.0.0.1:18080]
    #[arg(long, value_name = "ADDR", env = "VYSTAK_GATEWAY_LISTEN", value_parser = parse_listen)]
    listen: Option<SocketAddr>,
    /// Where sessions are stored [default: in your data directory]
    #[arg(long, value_name = "DIR", env = "VYSTAK_GATEWAY_DATA_DIR")]
    data_dir: Option<PathBuf>,
    /// Store sessions in NATS JetStream, where gateways can share them
    #[arg(long, value_name = "URL", env = "VYSTAK_GATEWAY_STORE", hide_env_values = true)]
    store: Option<String>,
    /// Listen beyond loopback with no API keys, so that anyone who can connect may use the agents
    #[arg(long, env = "VYSTAK_GATEWAY_ALLOW_ANONYMOUS", value_parser = FalseyValueParser::new())]
    allow_anonymous: bool,
    /// The form of the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", env = "VYSTAK_GATEWAY_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
}

/// Runs the command that the process was started with.
pub fn run() -> ExitCode {
    let cli = Cli::parse();
    match execute(cli.command.unwrap_or(Command::Demo(cli.demo))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> Result<()> {
    match command {
        Command::Demo(place) => {
            let _log = Log::start(place.log_format);
            serve::run(&place, None)
        }
        Command::Serve(source) => {
            let _log = Log::start(source.place.log_format);
            serve::run(&source.place.clone(), Some(source))
        }
        Command::Check { source, offline } => block_on(check::check(source.load()?, offline)),
        Command::Chat { model, url, key } => {
            block_on(async move { chat::chat(&model, &url, key.as_deref()).await })
        }
    }
}

fn block_on(work: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
    let mut builder = match std::thread::available_parallelism().map(usize::from) {
        Ok(1) => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let runtime = builder.enable_all().build()?;
    // On a worker, so that what it spawns starts on the same thread.
    let result = runtime.block_on(runtime.spawn(work));
    // A blocked read of a pipe or a terminal must not keep the process alive.
    runtime.shutdown_background();
    result?
}

impl Source {
    fn load(&self) -> Result<Config> {
        let agents = self
            .agent
            .iter()
            .map(|flag| flag.parse().map_err(|why| anyhow::anyhow!("--agent: {why}")));
        let flags = Flags {
            file: self.config.clone(),
            agents: agents.collect::<Result<_>>()?,
            listen: self.place.listen,
        };
        Config::load(&flags, &|name| std::env::var(name).ok())
            .and_then(|config| self.place.over(config))
    }
}

impl Place {
    fn over(&self, mut config: Config) -> Result<Config> {
        config.allow_anonymous |= self.allow_anonymous;
        config.listen = self.listen.unwrap_or(config.listen);
        // Not parsed by clap, whose errors would repeat a password.
        let flagged = self.store.as_deref().filter(|url| !url.is_empty()).map(parse_store);
        let flagged = flagged.transpose().map_err(|why| anyhow::anyhow!("--store: {why}"))?;
        let login = config.nats.clone();
        config.store = flagged.or(config.store).map(|store| NatsConfig { login, ..store });
        Ok(config)
    }
}

/// Text from an agent, without the control characters by which it could drive the terminal.
fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "")
}
