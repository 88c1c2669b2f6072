//! Runs the built program and reads what it printed.

use std::process::{Child, Command, Stdio};

pub fn spawn(uri: &str, flags: &str) -> Child {
    spawn_with(&["--uri", uri], flags)
}

pub fn spawn_with(arguments: &[&str], flags: &str) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_springhare-loadgen"));
    command.args(arguments).args(flags.split_whitespace());
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

pub fn run(uri: &str, flags: &str) -> Outcome {
    Outcome::of(spawn(uri, flags))
}

#[derive(Debug)]
pub struct Outcome {
    status: Option<i32>,
    pub output: String,
    pub errors: String,
}

impl Outcome {
    pub fn of(child: Child) -> Self {
        let ended = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: ended.status.code(), output: text(ended.stdout), errors: text(ended.stderr) }
    }

    #[track_caller]
    pub fn passes(self) -> Self {
        assert_eq!(self.status, Some(0), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn fails_with(self, reason: &str) -> Self {
        assert!(self.status == Some(1) && self.errors.contains(reason), "{self:#?}");
        self
    }

    /// Checks that the program found a wrong flag.
    #[track_caller]
    pub fn refuses_with(self, reason: &str) -> Self {
        assert!(self.status == Some(2) && self.errors.contains(reason), "{self:#?}");
        self
    }

    /// The number of messages in a row of the summary.
    pub fn count(&self, row: &str) -> u64 {
        let columns = self.output.lines().find_map(|line| line.strip_prefix(row));
        columns.map_or(0, |columns| columns.split_whitespace().next().unwrap().parse().unwrap())
    }
}
