//! The `ballast` binary.

fn main() -> std::process::ExitCode {
    ballast::main()
}
