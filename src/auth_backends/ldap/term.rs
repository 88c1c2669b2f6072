//! Reads the Erlang terms in which RabbitMQ's LDAP queries are written: atoms, strings, tuples and lists.

/// How deep tuples and lists may be nested.
const DEPTH: usize = 64;

#[derive(Debug, PartialEq)]
pub enum Term {
    Atom(String),
    Text(String),
    Tuple(Vec<Term>),
    List(Vec<Term>),
}

impl Term {
    /// The term may end with a full stop, and may hold `%` comments.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut reader = TermReader { rest: text };
        let term = reader.term(0).and_then(|term| {
            reader.eat(".");
            reader.skip_blanks();
            if reader.rest.is_empty() { Ok(term) } else { Err("expected the end of the query") }
        });
        term.map_err(|cause| format!("{cause} at character {}", text.chars().count() - reader.rest.chars().count() + 1))
    }
}

struct TermReader<'a> {
    rest: &'a str,
}

impl TermReader<'_> {
    fn skip_blanks(&mut self) {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with('%') {
            self.rest = self.rest.split_once('\n').map_or("", |(_, after)| after.trim_start());
        }
    }

    /// Skips `token` if it comes next.
    fn eat(&mut self, token: &str) -> bool {
        self.skip_blanks();
        self.rest.strip_prefix(token).map(|after| self.rest = after).is_some()
    }

    fn term(&mut self, depth: usize) -> Result<Term, &'static str> {
        if depth == DEPTH {
            Err("the query is nested too deeply")
        } else if self.eat("{") {
            self.items("}", depth).map(Term::Tuple)
        } else if self.eat("[") {
            self.items("]", depth).map(Term::List)
        } else if self.eat("'") {
            self.quoted('\'').map(Term::Atom)
        } else if self.eat("\"") {
            self.text()
        } else if self.eat("<<") && self.eat("\"") {
            let text = self.text()?;
            if self.eat(">>") { Ok(text) } else { Err("expected >>") }
        } else if self.rest.starts_with(|it: char| it.is_ascii_lowercase()) {
            let end = self.rest.find(|it: char| !it.is_ascii_alphanumeric() && it != '_').unwrap_or(self.rest.len());
            let atom;
            (atom, self.rest) = self.rest.split_at(end);
            Ok(Term::Atom(atom.into()))
        } else {
            Err("expected a word, a string, { or [")
        }
    }

    fn items(&mut self, closing: &str, depth: usize) -> Result<Vec<Term>, &'static str> {
        let mut items = Vec::new();
        while !self.eat(closing) {
            if !items.is_empty() && !self.eat(",") {
                return Err("expected a comma or a closing bracket");
            }
            items.push(self.term(depth + 1)?);
        }
        Ok(items)
    }

    /// Strings that follow each other are one string.
    fn text(&mut self) -> Result<Term, &'static str> {
        let mut text = self.quoted('"')?;
        while self.eat("\"") {
            text += &self.quoted('"')?;
        }
        Ok(Term::Text(text))
    }

    fn quoted(&mut self, quote: char) -> Result<String, &'static str> {
        let mut text = String::new();
        let mut characters = self.rest.chars();
        loop {
            match characters.next().ok_or("a quote is not closed")? {
                '\\' => match characters.next() {
                    Some(escaped) if !escaped.is_alphanumeric() => text.push(escaped),
                    // Erlang reads `\d` as a control character, which is never what a query means.
                    _ => return Err(r"a backslash before a letter or digit must be doubled, as in \\d,"),
                },
                character if character == quote => break,
                character => text.push(character),
            }
        }
        self.rest = characters.as_str();
        Ok(text)
    }
}
