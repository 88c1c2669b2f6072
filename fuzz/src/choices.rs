//! Choices that are read from the fuzzer's input. Once the input is exhausted, the first option is always chosen.

use arbitrary::Unstructured;

pub struct Choices<'a>(Unstructured<'a>);

impl<'a> Choices<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Unstructured::new(bytes))
    }

    pub fn is_exhausted(&self) -> bool {
        self.0.is_empty()
    }

    pub fn below(&mut self, count: usize) -> usize {
        self.0.choose_index(count).unwrap()
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn flag(&mut self) -> bool {
        self.below(2) == 1
    }

    pub fn rarely(&mut self) -> bool {
        self.below(16) == 15
    }

    pub fn bytes(&mut self, most: usize) -> &'a [u8] {
        let length = self.below(most + 1).min(self.0.len());
        self.0.bytes(length).unwrap()
    }
}
