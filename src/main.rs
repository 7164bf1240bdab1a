fn main() -> std::process::ExitCode {
    sifready::run_command_line()
}
