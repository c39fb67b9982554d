//! The command line of the fault harness.

fn main() -> std::process::ExitCode {
    holdfast_jepsen::main()
}
