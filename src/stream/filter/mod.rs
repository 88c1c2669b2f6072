//! The filter expressions of AMQP 1.0, with which a consumer of a stream chooses its messages.

mod field;
mod property_filter;
mod scalar;
mod sql;
mod sql_filter;
#[cfg(test)]
mod tests;

use wire::amqp10::Sections;

use self::property_filter::{ApplicationPropertiesFilter, PropertiesFilter};
use self::sql_filter::SqlFilter;
use crate::command::FilterExpression;
use crate::id::Millis;
use crate::refusal::{Refusal, RefusalKind};

/// How many bytes of a message's metadata are decoded for one unit of effort.
const DECODED_BYTES_PER_EFFORT: usize = 32;

#[derive(Debug)]
pub struct MessageFilter(ParsedFilter);

#[derive(Debug)]
enum ParsedFilter {
    Properties(PropertiesFilter),
    ApplicationProperties(ApplicationPropertiesFilter),
    Sql(SqlFilter),
}

impl MessageFilter {
    pub fn parse(expression: &FilterExpression) -> Result<Self, Refusal> {
        Ok(Self(match expression {
            FilterExpression::Properties(map) => ParsedFilter::Properties(PropertiesFilter::parse(map)?),
            FilterExpression::ApplicationProperties(map) => {
                ParsedFilter::ApplicationProperties(ApplicationPropertiesFilter::parse(map)?)
            }
            FilterExpression::Sql(text) => ParsedFilter::Sql(SqlFilter::parse(text)?),
        }))
    }

    /// `now` is the time of the wall clock. About one unit is added to `effort` for each 100 ns of work. A section that
    /// cannot be decoded counts as absent.
    pub fn matches(&self, sections: &Sections<'_>, now: Millis, effort: &mut usize) -> bool {
        *effort += 1 + sections.metadata_bytes() / DECODED_BYTES_PER_EFFORT;
        match &self.0 {
            ParsedFilter::Properties(filter) => filter.matches(sections),
            ParsedFilter::ApplicationProperties(filter) => filter.matches(sections),
            ParsedFilter::Sql(filter) => filter.matches(sections, now, effort),
        }
    }
}

fn invalid(reason: impl std::fmt::Display) -> Refusal {
    RefusalKind::Invalid.because(format!("invalid filter expression: {reason}"))
}
