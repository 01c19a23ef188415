fn main() -> std::process::ExitCode {
    fuseline::main()
}
