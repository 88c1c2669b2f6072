//! `amqp:sql-filter`: an SQL expression whose identifiers stand for the fields of a message of AMQP 1.0.

use smallvec::{SmallVec, smallvec};
use wire::amqp10::Sections;

use super::field::{PropertyField, scalar_of};
use super::invalid;
use super::scalar::Scalar;
use super::sql::{Selector, SqlIdentifier};
use crate::id::Millis;
use crate::refusal::Refusal;

/// The priority of a message that states none.
const DEFAULT_PRIORITY: u8 = 4;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct NamedVariable {
    name: Box<str>,
    variable: usize,
}

/// Each variable is an index into the selector's identifiers.
#[derive(Debug)]
pub struct SqlFilter {
    selector: Selector,
    priorities: Vec<usize>,
    properties: Vec<(&'static PropertyField, usize)>,
    /// These are sorted, so that the message's map is read once. `n` and `a.n` are two variables with one name.
    application_properties: Vec<NamedVariable>,
}

impl SqlFilter {
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let selector = Selector::parse(text).map_err(invalid)?;
        let (mut priorities, mut properties, mut application_properties) = (Vec::new(), Vec::new(), Vec::new());
        for (variable, SqlIdentifier { qualifier, name }) in selector.identifiers().iter().enumerate() {
            match qualifier.as_deref() {
                None | Some("a" | "application_properties") => {
                    application_properties.push(NamedVariable { name: name.clone(), variable });
                }
                Some("h" | "header") if &**name == "priority" => priorities.push(variable),
                Some("p" | "properties") => match PropertyField::named(&name.replace('_', "-")) {
                    Some(field) => properties.push((field, variable)),
                    None => return Err(invalid(format_args!("there is no property {name}"))),
                },
                Some(section) => return Err(invalid(format_args!("a filter cannot read {section}.{name}"))),
            }
        }
        application_properties.sort();
        Ok(Self { selector, priorities, properties, application_properties })
    }

    pub fn matches(&self, sections: &Sections<'_>, now: Millis, effort: &mut usize) -> bool {
        let mut values: SmallVec<[Scalar<'_>; 8]> = smallvec![Scalar::Null; self.selector.identifiers().len()];
        for &variable in &self.priorities {
            values[variable] = Scalar::Integer(sections.header.priority.unwrap_or(DEFAULT_PRIORITY).into());
        }
        if !self.properties.is_empty() {
            let properties = sections.properties().unwrap_or_default();
            for &(field, variable) in &self.properties {
                values[variable] = field.value_in(&properties);
            }
        }
        if !self.application_properties.is_empty() {
            for (key, value) in sections.application_properties().unwrap_or_default().named() {
                let first = self.application_properties.partition_point(|named| *named.name < *key);
                for named in self.application_properties[first..].iter().take_while(|named| *named.name == *key) {
                    values[named.variable] = scalar_of(value);
                }
            }
        }
        self.selector.selects(&values, now, effort)
    }
}
