//! The syntax of one `rabbitmq.conf`: `key = value`, `# comments`, `'quoted values'` and `include`.

/// A line that is neither empty nor a comment. A quoted value may go on over further lines.
pub enum ConfigStatement<'a> {
    Setting {
        key: &'a str,
        value: &'a str,
        /// A warning that the value may not be what its writer meant, although RabbitMQ reads it in the same way.
        warning: Option<&'static str>,
    },
    Include(&'a str),
}

/// Reads the statements of a text whose lines end with `\n`.
pub struct ConfigParser<'a> {
    rest: &'a str,
    line_number: usize,
}

impl<'a> ConfigParser<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, line_number: 1 }
    }

    /// The next statement or why it is invalid, with the number of its first line.
    pub fn next_statement(&mut self) -> Option<(usize, Result<ConfigStatement<'a>, &'static str>)> {
        loop {
            self.take(self.rest.len() - self.rest.trim_start().len());
            match self.rest.chars().next()? {
                '#' => _ = self.take_line(),
                _ => return Some((self.line_number, self.statement())),
            }
        }
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        self.line_number += taken.matches('\n').count();
        taken
    }

    fn line(&self) -> &'a str {
        self.rest.split_once('\n').map_or(self.rest, |(line, _)| line)
    }

    fn take_line(&mut self) -> &'a str {
        self.take(self.line().len())
    }

    fn statement(&mut self) -> Result<ConfigStatement<'a>, &'static str> {
        let line = self.line();
        if let Some((key, rest)) = line.split_once('=').filter(|(key, _)| is_key(key.trim_end())) {
            self.take(line.len() - rest.trim_start().len());
            let (value, warning) = self.value()?;
            return Ok(ConfigStatement::Setting { key: key.trim_end(), value, warning });
        }
        match without_comment(self.take_line()).split_once(char::is_whitespace) {
            Some(("include", path)) => Ok(ConfigStatement::Include(path.trim_start())),
            _ => Err("expected `key = value`, `include PATH`, or a comment after #"),
        }
    }

    fn value(&mut self) -> Result<(&'a str, Option<&'static str>), &'static str> {
        if let Some(value) = self.quoted("'''")? {
            return Ok((value.trim_matches(['\'', '\n']), None));
        }
        if let Some(value) = self.quoted("'")? {
            return Ok((value, value.contains('\n').then_some("the value goes on to the ' in a later line")));
        }
        let text = self.take_line();
        let warning = match text.chars().next() {
            None | Some('#') => return Err("the value is missing"),
            Some('\'') => Some("the ' is a part of the value, because no other one closes it"),
            Some('"') => Some("the double quotes are a part of the value; single ones are not"),
            _ if text.split_once('#').is_some_and(|(value, _)| !value.ends_with(char::is_whitespace)) => {
                Some("the value ends at its #, unless it is in single quotes")
            }
            _ => None,
        };
        Ok((without_comment(text), warning))
    }

    /// Takes a value that starts and ends with `quote`, and the rest of its last line. `None` if there is no such value.
    fn quoted(&mut self, quote: &str) -> Result<Option<&'a str>, &'static str> {
        let Some((value, after)) = self.rest.strip_prefix(quote).and_then(|rest| rest.split_once(quote)) else {
            return Ok(None);
        };
        self.take(self.rest.len() - after.len());
        if !without_comment(self.take_line()).is_empty() {
            return Err("a quoted value must end with its next quote; put ''' around a value that has a ' in it");
        }
        Ok(Some(value))
    }
}

fn is_key(key: &str) -> bool {
    key.split('.').all(|word| !word.is_empty())
        && key.chars().all(|it| it.is_ascii_alphanumeric() || "_-.\\".contains(it))
}

fn without_comment(line: &str) -> &str {
    line.split_once('#').map_or(line, |(text, _)| text).trim_end()
}
