//! The command line.

mod chat;
mod check;
mod serve;

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::FalseyValueParser;
use clap::{Args, Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::config::{AgentFlag, Config, Flags, parse_listen};
use crate::demo;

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
    Serve {
        #[command(flatten)]
        agents: Agents,
        #[command(flatten)]
        place: Place,
    },
    /// Check the configuration and contact each agent, without running a turn
    Check {
        #[command(flatten)]
        agents: Agents,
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
    },
}

#[derive(Args)]
struct Agents {
    /// The configuration file [default without --agent: a Vystak route table, or vystak.yaml]
    #[arg(long, value_name = "FILE", env = "VYSTAK_GATEWAY_CONFIG")]
    config: Option<PathBuf>,
    /// An A2A agent to serve as the model vystak/NAME, or another address for a configured one
    #[arg(long, value_name = "NAME=URL", value_delimiter = ',')]
    #[arg(env = "VYSTAK_GATEWAY_AGENT", hide_env_values = true)]
    agent: Vec<AgentFlag>,
}

#[derive(Args)]
struct Place {
    /// The address to listen on; port 0 picks a free one [default: 127.0.0.1:18080]
    #[arg(long, value_name = "ADDR", env = "VYSTAK_GATEWAY_LISTEN", value_parser = parse_listen)]
    listen: Option<SocketAddr>,
    /// Where sessions are stored [default: in your data directory]
    #[arg(long, value_name = "DIR", env = "VYSTAK_GATEWAY_DATA_DIR")]
    data_dir: Option<PathBuf>,
}

/// Runs the command that the process was started with.
pub fn run() -> ExitCode {
    let cli = Cli::parse();
    let filter = EnvFilter::try_from_env("VYSTAK_GATEWAY_LOG");
    tracing_subscriber::fmt()
        .with_env_filter(filter.unwrap_or_else(|_| "warn,vystak_gateway=info".into()))
        .with_target(false)
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .init();
    match execute(cli.command.unwrap_or(Command::Demo(cli.demo))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[tokio::main]
async fn execute(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Demo(place) => {
            let mut config = Config::default();
            config.agents = demo::start(config.limits)?;
            config.listen = place.listen.unwrap_or(config.listen);
            serve::serve(config, serve::data_dir(place.data_dir, "demo")?, demo::FIRST_QUESTION)
                .await
        }
        Command::Serve { agents, place } => {
            let config = agents.load(place.listen)?;
            serve::serve(config, serve::data_dir(place.data_dir, "serve")?, "Hello").await
        }
        Command::Check { agents, offline } => check::check(&agents.load(None)?, offline).await,
        Command::Chat { model, url } => chat::chat(&model, &url).await,
    }
}

impl Agents {
    fn load(self, listen: Option<SocketAddr>) -> anyhow::Result<Config> {
        let flags = Flags { file: self.config, agents: self.agent, listen };
        Config::load(&flags, &|name| std::env::var(name).ok())
    }
}

/// Text from an agent, without the control characters by which it could drive the terminal.
fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "")
}
