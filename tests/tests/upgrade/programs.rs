//! What the docs of release 0.1 show, run as they spell it against the new release.

use std::{fs, process::Stdio};

use anyhow::{Context, Result, ensure};
use holdfast_tests::{Cluster, in_time};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::{
    release::{Release, of_old_release, printed_by},
    upgrade_test,
};

upgrade_test!(shell_examples_work_with_the_old_command_line, shell_examples(Release::Old));
upgrade_test!(shell_examples_work_with_the_new_command_line, shell_examples(Release::New));
upgrade_test!(rust_examples_work_with_the_old_client, rust_examples());

/// A page, the headings whose examples are run in one shell, and some of what that prints.
const PAGES: &[(&str, &[&str], &[&str])] = &[
    ("README.md", &["Run a cluster"], &["two coffees\n", r#""status":"no_new_message""#]),
    (
        "docs/http.md",
        &["Send and pull", "Share work in a group"],
        &[
            r#"{"results":[{"id":"a1","queue":0,"offset":0}]}"#,
            r#""body":"hello","tag":"paid""#,
            r#"{"results":[{"ok":true}]}"#,
        ],
    ),
    (
        "docs/cli.md",
        &[
            "The command line",
            "Topics",
            "Sending",
            "Reading",
            "Delayed and transactional messages",
            "Groups",
            "The cluster",
            "Users",
            "Completions and manual pages",
        ],
        &["two coffees\n", "one tea\n", "sent 1000 messages to copy", "replayed 1 ", "healthy\n"],
    ),
];

/// The nodes of `holdfast dev`.
async fn at_default_ports() -> Result<Cluster> {
    let cluster = Cluster::builder(3)
        .each(|id, spec| spec.listen.set_port([9876, 9886, 9896][id as usize - 1]))
        .start()
        .await?;
    cluster.healthy().await.map(|()| cluster)
}

async fn shell_examples(cli: Release) -> Result<()> {
    for (page, headings, wanted) in PAGES {
        let cluster = at_default_ports().await?;
        fs::copy(of_old_release("tree/LICENSE")?, cluster.dir().join("LICENSE"))?;
        let text = fs::read_to_string(of_old_release("tree")?.join(page))?;
        let mut script = String::from(
            "holdfast() { \"$CLI\" \"$@\"; }\ncurl() { command curl --noproxy '*' --fail-with-body -sS \"$@\"; }\n",
        );
        for heading in *headings {
            let commands = commands_under(heading, &text);
            ensure!(!commands.is_empty(), "{page} has no commands under {heading}");
            script += &commands;
        }
        let mut shell = Command::new("bash");
        shell.args(["-euo", "pipefail", "-c", &script]).current_dir(cluster.dir());
        let printed = printed_by(shell.env("CLI", cli.binary()?).stdin(Stdio::null())).await?;
        for wanted in *wanted {
            ensure!(printed.contains(wanted), "{page} does not print {wanted:?}:\n{printed}");
        }
    }
    Ok(())
}

/// The shell lines of one section, but for those that start a cluster.
fn commands_under(heading: &str, page: &str) -> String {
    let (mut section, mut language, mut commands) = ("", None, String::new());
    for line in page.lines() {
        let command = match (language, line.strip_prefix("```")) {
            (_, Some(opened)) => {
                language = language.is_none().then_some(opened);
                None
            }
            (None, None) if line.starts_with('#') => {
                section = line.trim_start_matches(['#', ' ']);
                None
            }
            (Some("sh"), None) => Some(line),
            (Some("console"), None) => line.strip_prefix("$ "),
            _ => None,
        };
        if let Some(command) = command.filter(|it| section == heading && !it.starts_with("docker"))
        {
            commands.extend([command, "\n"]);
        }
    }
    commands
}

async fn rust_examples() -> Result<()> {
    let _cluster = at_default_ports().await?;
    // Two of them never end. The last is given the order that the one before it sends.
    for (example, wanted) in [
        ("produce_and_follow", "25 of them are hot"),
        ("work_queue", "attempt 2 at b\"resize cat.png\""),
        ("transaction", "delivered Some(b\"paid\")"),
        ("readme", "b\"two coffees\""),
        ("push_consumer", "billing \"two coffees\""),
    ] {
        let mut command = Command::new(of_old_release(&format!("debug/examples/{example}"))?);
        let mut program = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let mut lines = BufReader::new(program.stdout.take().context("no output")?).lines();
        let what = format!("{example} prints {wanted}");
        while !in_time(&what, lines.next_line()).await??.context(what.clone())?.contains(wanted) {}
        if !["readme", "push_consumer"].contains(&example) {
            ensure!(in_time("it ends", program.wait()).await??.success(), "{example} failed");
        }
    }
    Ok(())
}
