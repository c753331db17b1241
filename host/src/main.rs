fn main() -> std::process::ExitCode {
    modhost::init();
    modhost::command_line_main()
}
