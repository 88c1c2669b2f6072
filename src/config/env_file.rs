//! RabbitMQ's file `rabbitmq-env.conf`. RabbitMQ has a shell run it. springhare takes only plain assignments, and
//! refuses any other line.

use std::path::Path;

use fancy_regex::Regex;

use super::erlang_files::read_if_present;

const ASSIGNMENT: &str = r#"^(?:export\s+)?(\w+)=(?:'([^']*)'|"([^"$`\\]*)"|([^\s'"$`\\;&|<>()~]*))(?:\s+#.*)?$"#;

/// Returns the variables that the file sets, last one first. Each name begins with `RABBITMQ_`, which the file may omit.
pub fn read(path: &Path) -> Result<Vec<(String, String)>, String> {
    let text = read_if_present(path)?.unwrap_or_default().replace("\r\n", "\n");
    let assignment = Regex::new(ASSIGNMENT).expect("the pattern is valid");
    let mut variables = Vec::new();
    for (line, number) in text.split(['\r', '\n']).map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let parts = assignment.captures(line).ok().flatten().ok_or_else(|| {
            format!("{}:{number}: expected NAME=value, with nothing in it that needs a shell", path.display())
        })?;
        let value = (2..=4).find_map(|group| parts.get(group)).map_or("", |value| value.as_str());
        variables.push((format!("RABBITMQ_{}", parts[1].trim_start_matches("RABBITMQ_")), value.into()));
    }
    variables.reverse();
    Ok(variables)
}
