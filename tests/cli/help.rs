//! `--help`, for every command that `vlrig --help` leads to.

use crate::support::Scratch;

const SHARED_HEADINGS: [&str; 6] = [
    "Configuration",
    "Models",
    "Harness",
    "Media",
    "Device and cache",
    "Output",
];

/// A heading, and the long flags or the commands under it.
type Section = (String, Vec<String>);

fn sections(scratch: &Scratch, command: &[String], flag: &str) -> Vec<Section> {
    let arguments = Vec::from_iter(command.iter().map(String::as_str).chain([flag]));
    let run = scratch.run(&arguments);
    assert_eq!(run.code, Some(0), "{run:?}");
    let mut sections = Vec::<Section>::new();
    for line in run.stdout.lines() {
        // A description that has a line of its own is indented further than any name.
        let indent = line.len() - line.trim_start().len();
        if let (0, Some(heading)) = (indent, line.strip_suffix(':')) {
            sections.push((heading.into(), Vec::new()));
        } else if let (2..=6, Some((_, names))) = (indent, sections.last_mut()) {
            let name = line.split_whitespace().find(|word| !word.ends_with(','));
            names.extend(name.map(String::from));
        }
    }
    sections
}

fn subcommands(scratch: &Scratch, parent: &[String]) -> Vec<Vec<String>> {
    let names = sections(scratch, parent, "--help")
        .into_iter()
        .filter(|(heading, _)| heading == "Commands")
        .flat_map(|(_, names)| names)
        .filter(|name| name != "help");
    let with_its_own = |name| {
        let command = [parent, &[name]].concat();
        subcommands(scratch, &command).into_iter().chain([command])
    };
    names.flat_map(with_its_own).collect()
}

#[test]
fn every_command_lists_its_own_flags_and_then_the_shared_settings() {
    let scratch = Scratch::new();
    let mut shared = sections(&scratch, &[], "--help").split_off(1);
    (shared.iter_mut()).for_each(|(_, flags)| flags.retain(|flag| flag != "--version"));
    let headings = Vec::from_iter(shared.iter().map(|(heading, _)| heading));
    assert_eq!(headings, SHARED_HEADINGS);

    let commands = subcommands(&scratch, &[]);
    assert!(commands.iter().any(|command| *command == ["cache", "trim"]));
    for command in commands {
        for flag in ["--help", "-h"] {
            let all = sections(&scratch, &command, flag);
            let (own, last) = all.split_at(all.len() - shared.len());
            assert_eq!(last, shared, "{command:?} {flag}");
            for (heading, names) in own {
                // A longer list needs another heading.
                assert!((1..=8).contains(&names.len()), "{command:?}: {heading}");
            }
        }
    }
}

#[test]
fn a_command_with_many_flags_groups_them() {
    let all = sections(&Scratch::new(), &["eval".into()], "--help");
    let firsts = all.iter().map(|(heading, names)| [heading, &names[0]]);
    assert_eq!(
        Vec::from_iter(firsts.take(4)),
        [
            ["Arguments", "<DATASET>"],
            ["Options", "--out"],
            ["Questions", "--split"],
            ["Scoring", "--scorer"],
        ]
    );
}

#[test]
fn shared_flags_work_before_between_and_after_the_commands() {
    let scratch = Scratch::new();
    for position in 0..=2 {
        let mut arguments = vec!["cache", "show"];
        arguments.splice(position..position, ["--cache-dir", "mine", "--json"]);
        assert_eq!(scratch.run(&arguments).json()["path"], "mine");
    }
}

#[test]
fn a_mistake_points_to_help_and_the_version_is_printed() {
    let scratch = Scratch::new();
    let mistake = scratch.run(&["harness", "new", "--frmo"]);
    assert_eq!(mistake.code, Some(2));
    assert!(mistake.stderr.contains("try '--help'"), "{mistake:?}");
    for flag in ["--version", "-V"] {
        let version = concat!("vlrig ", env!("CARGO_PKG_VERSION"), "\n");
        assert_eq!(scratch.run(&[flag]).stdout, version);
    }
}
