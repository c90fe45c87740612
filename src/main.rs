use std::process::ExitCode;

fn main() -> ExitCode {
    vystak_gateway::run()
}
