//! Manual pages and shell completions, made from a program's own grammar so that they cannot differ from it.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Command, Subcommand};
use clap_complete::Shell;

#[derive(Subcommand)]
pub enum Reference {
    /// Print the script with which a shell completes this program's verbs and flags
    Completions {
        /// The shell that will read the script
        shell: Shell,
    },
    /// Write a manual page for this program and for each of its verbs
    Manual {
        /// Where to put them, such as /usr/local/share/man/man1
        directory: PathBuf,
    },
}

impl Reference {
    pub fn write(&self, mut grammar: Command) -> io::Result<()> {
        match self {
            Self::Completions { shell } => {
                // The library panics if it cannot write, as to a closed pipe.
                let (name, mut script) = (grammar.get_name().to_owned(), Vec::new());
                clap_complete::generate(*shell, &mut grammar, name, &mut script);
                io::stdout().write_all(&script)
            }
            Self::Manual { directory } => fs::create_dir_all(directory)
                .and_then(|()| clap_mangen::generate_to(grammar, directory))
                .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", directory.display()))),
        }
    }
}
