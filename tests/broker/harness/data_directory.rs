//! A broker's data directory, seen as plain files. Nothing here knows their format.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use memchr::memmem;

pub struct DataDirectory(PathBuf);

impl DataDirectory {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The contents of every file, except for files that a running broker deletes meanwhile.
    pub fn contents(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        files_under(&self.0).into_iter().filter_map(|file| fs::read(&file).ok().map(|bytes| (file, bytes))).collect()
    }

    pub fn occupied_bytes(&self) -> u64 {
        files_under(&self.0).iter().filter_map(|file| file.metadata().ok()).map(|file| file.blocks() * 512).sum()
    }

    /// Each file and offset at which the text occurs.
    pub fn find_text(&self, text: &str) -> Vec<(PathBuf, usize)> {
        let mut places = Vec::new();
        for (file, bytes) in self.contents() {
            places.extend(memmem::find_iter(&bytes, text).map(|offset| (file.clone(), offset)));
        }
        places
    }

    /// Changes the one file that holds the text, from the text to its end. Returns the file's name.
    #[track_caller]
    pub fn corrupt_from(&self, text: &str, corrupt: impl FnOnce(&mut [u8])) -> String {
        let [(file, offset)] = <[_; 1]>::try_from(self.find_text(text)).expect("the text is stored once");
        let mut bytes = fs::read(&file).unwrap();
        corrupt(&mut bytes[offset..]);
        fs::write(&file, bytes).unwrap();
        file.file_name().unwrap().to_str().unwrap().into()
    }

    /// Runs `springhare verify`, and returns its exit code and all that it printed.
    pub fn verify(&self, options: &[&str]) -> (i32, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_springhare"));
        let output = command.args(["verify", "--data-dir"]).arg(&self.0).args(options).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    #[track_caller]
    pub fn assert_intact(&self) {
        let (code, report) = self.verify(&[]);
        assert_eq!(code, 0, "{report}");
    }
}

/// Copies a directory as `docs/backup.md` describes. The target must not exist.
#[track_caller]
pub fn copy_directory(source: &Path, target: &Path) {
    assert!(Command::new("cp").arg("-a").args([source, target]).status().unwrap().success());
}

fn files_under(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}
