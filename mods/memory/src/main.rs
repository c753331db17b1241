use std::{env, process::ExitCode};

fn main() -> ExitCode {
    if env::var_os("MOD_SOCKET").is_some() {
        memory::app().run()
    }
    memory::cli::main()
}
