use std::process::ExitCode;

use muster_agent::Flags;
use muster_common::{flags, log, shutdown};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    if std::env::args_os().skip(1).eq(["guard"]) {
        return shutdown::exit_code(muster_agent::guard().await);
    }
    let flags: Flags = flags::parse();
    log::init(&flags.log);
    shutdown::exit_code(muster_agent::run(flags).await)
}
