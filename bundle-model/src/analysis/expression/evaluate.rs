//! Evaluates an expression, in a bounded number of steps.

use std::{borrow::Cow, cell::Cell};

use super::{
    Datum::{self, Bool, List, Map, Nil, Number, Text},
    Expression, ExpressionError, functions,
};
use crate::api::Time;

/// Predicates nest, so the work is not bounded by the length of the text. Each value that is read or made is a step.
const MAX_STEPS: usize = 4_000_000;
const BYTES_PER_STEP: usize = 16;
/// For compiling a regular expression.
const STEPS_PER_PATTERN: usize = 4000;

type Outcome<'a> = Result<Cow<'a, Datum>, ExpressionError>;

#[derive(Clone, Copy)]
struct Scope<'a> {
    result: &'a Datum,
    item: &'a Datum,
    now: Time,
    steps: &'a Cell<usize>,
}

impl Expression {
    pub fn holds_for(&self, result: &Datum, now: Time) -> Result<bool, ExpressionError> {
        Scope { result, item: &Nil, now, steps: &Cell::new(0) }.test(self, "a condition")
    }

    /// The instant that it stands for, such as `now() - duration("5m")`.
    pub fn time(&self, now: Time) -> Result<Time, ExpressionError> {
        match *(Scope { result: &Nil, item: &Nil, now, steps: &Cell::new(0) }).value(self)? {
            Datum::Time(time) => Ok(time.into()),
            _ => Err(ExpressionError::NotATime),
        }
    }
}

impl<'a> Scope<'a> {
    fn test(self, expression: &'a Expression, user: &'static str) -> Result<bool, ExpressionError> {
        if let Bool(flag) = *self.value(expression)? { Ok(flag) } else { Err(ExpressionError::Type(user)) }
    }

    fn value(self, expression: &'a Expression) -> Outcome<'a> {
        self.spend(1)?;
        let (name, operands) = match expression {
            Expression::Literal(datum) => return Ok(Cow::Borrowed(datum)),
            Expression::Result => return Ok(Cow::Borrowed(self.result)),
            Expression::Item => return Ok(Cow::Borrowed(self.item)),
            Expression::List(items) => {
                let values = items.iter().map(|item| self.copy(self.value(item)?));
                return Ok(Cow::Owned(List(values.collect::<Result<_, _>>()?)));
            }
            Expression::Chain(first, others) => return self.chain(first, others).map(|it| Cow::Owned(Bool(it))),
            Expression::Apply(name, operands) => (*name, operands.as_slice()),
        };
        Ok(Cow::Owned(match (name, operands) {
            ("now", []) => Datum::Time(self.now.into()),
            ("&&", [left, right]) => Bool(self.test(left, name)? && self.test(right, name)?),
            ("||", [left, right]) => Bool(self.test(left, name)? || self.test(right, name)?),
            ("?", [test, yes, no]) => return self.value(if self.test(test, name)? { yes } else { no }),
            ("default", [value, fallback]) => {
                let value = self.value(value)?;
                return if *value == Nil { self.value(fallback) } else { Ok(value) };
            }
            ("[]" | "?.", [whole, key]) => match self.value(whole)? {
                whole if name == "?." && *whole == Nil => Nil,
                Cow::Borrowed(whole) => return index(whole, &*self.value(key)?).map(Cow::Borrowed),
                Cow::Owned(whole) => index(&whole, &*self.value(key)?)?.clone(),
            },
            (_, [list, predicate]) if functions::WITH_PREDICATE.contains(&name) => {
                self.for_each_item(name, &*self.value(list)?, predicate)?
            }
            _ => {
                let values = operands.iter().map(|operand| self.value(operand)).collect::<Result<Vec<_>, _>>()?;
                self.apply(name, &values.iter().map(AsRef::as_ref).collect::<Vec<_>>())?
            }
        }))
    }

    fn apply(self, name: &'static str, operands: &[&Datum]) -> Result<Datum, ExpressionError> {
        self.spend(match (name, operands) {
            ("len", [List(_) | Map(_)]) => 0,
            ("matches", _) => STEPS_PER_PATTERN + operands.iter().copied().map(size).sum::<usize>(),
            _ => operands.iter().copied().map(size).sum(),
        })?;
        functions::apply(name, operands).ok_or(ExpressionError::Type(name))
    }

    fn chain(self, first: &'a Expression, others: &'a [(&'static str, Expression)]) -> Result<bool, ExpressionError> {
        let mut left = self.value(first)?;
        for (name, right) in others {
            let right = self.value(right)?;
            if self.apply(name, &[&left, &right])? != Bool(true) {
                return Ok(false);
            }
            left = right;
        }
        Ok(true)
    }

    fn for_each_item(self, name: &'static str, list: &Datum, predicate: &Expression) -> Result<Datum, ExpressionError> {
        let List(items) = list else { return Err(ExpressionError::Type(name)) };
        let (mut chosen, mut made) = (0, Vec::new());
        for item in items {
            let scope = Scope { item, ..self };
            if name == "map" {
                made.push(self.copy(scope.value(predicate)?)?);
            } else if scope.test(predicate, name)? {
                chosen += 1;
                made.extend((name == "filter").then(|| self.copy(Cow::Borrowed(item))).transpose()?);
            }
        }
        Ok(match name {
            "all" => Bool(chosen == items.len()),
            "any" => Bool(chosen > 0),
            "none" => Bool(chosen == 0),
            "one" => Bool(chosen == 1),
            "count" => functions::count(chosen).ok_or(ExpressionError::TooComplex)?,
            _ => List(made),
        })
    }

    fn copy(self, datum: Cow<'_, Datum>) -> Result<Datum, ExpressionError> {
        self.spend(size(&datum)).map(|()| datum.into_owned())
    }

    fn spend(self, steps: usize) -> Result<(), ExpressionError> {
        self.steps.set(self.steps.get() + steps);
        if self.steps.get() > MAX_STEPS { Err(ExpressionError::TooComplex) } else { Ok(()) }
    }
}

/// In steps.
fn size(datum: &Datum) -> usize {
    1 + match datum {
        Text(text) => text.len() / BYTES_PER_STEP,
        List(items) => items.iter().map(size).sum(),
        Map(map) => map.iter().map(|(key, item)| key.len() / BYTES_PER_STEP + size(item)).sum(),
        _ => 0,
    }
}

fn index<'a>(whole: &'a Datum, key: &Datum) -> Result<&'a Datum, ExpressionError> {
    match (whole, key) {
        (Map(map), Text(key)) => Ok(map.get(key).unwrap_or(&Nil)),
        (List(items), Number(position)) => {
            let position: isize = position.to_string().parse().map_err(|_| ExpressionError::Index)?;
            let position =
                if position < 0 { items.len().checked_add_signed(position) } else { Some(position.unsigned_abs()) };
            position.and_then(|position| items.get(position)).ok_or(ExpressionError::Index)
        }
        _ => Err(ExpressionError::Type("indexing")),
    }
}
