use std::{borrow::Cow, cell::Cell};

use super::{
    Datum::{self, Bool, List, Map, Nil, Number, Text},
    Expression, ExpressionError,
};

/// Predicates nest, so the work is not bounded by the length of the text.
const MAX_STEPS: u32 = 1_000_000;

type Outcome<'a> = Result<Cow<'a, Datum>, ExpressionError>;

#[derive(Clone, Copy)]
struct Scope<'a> {
    result: &'a Datum,
    item: &'a Datum,
    steps: &'a Cell<u32>,
}

impl Expression {
    pub fn holds_for(&self, result: &Datum) -> Result<bool, ExpressionError> {
        Scope { result, item: &Nil, steps: &Cell::new(0) }.test(self, "a condition")
    }
}

impl<'a> Scope<'a> {
    fn test(self, expression: &'a Expression, user: &'static str) -> Result<bool, ExpressionError> {
        if let Bool(flag) = *self.value(expression)? { Ok(flag) } else { Err(ExpressionError::Type(user)) }
    }

    fn value(self, expression: &'a Expression) -> Outcome<'a> {
        if self.steps.replace(self.steps.get() + 1) > MAX_STEPS {
            return Err(ExpressionError::TooComplex);
        }
        let (name, operands) = match expression {
            Expression::Literal(datum) => return Ok(Cow::Borrowed(datum)),
            Expression::Result => return Ok(Cow::Borrowed(self.result)),
            Expression::Item => return Ok(Cow::Borrowed(self.item)),
            Expression::List(items) => {
                let values = items.iter().map(|item| self.value(item).map(Cow::into_owned));
                return Ok(Cow::Owned(List(values.collect::<Result<_, _>>()?)));
            }
            Expression::Apply(name, operands) => (*name, operands.as_slice()),
        };
        Ok(Cow::Owned(match (name, operands) {
            ("&&", [left, right]) => Bool(self.test(left, name)? && self.test(right, name)?),
            ("||", [left, right]) => Bool(self.test(left, name)? || self.test(right, name)?),
            ("default", [value, fallback]) => {
                let value = self.value(value)?;
                return if *value == Nil { self.value(fallback) } else { Ok(value) };
            }
            ("[]", [whole, key]) => match self.value(whole)? {
                Cow::Borrowed(whole) => return index(whole, &*self.value(key)?).map(Cow::Borrowed),
                Cow::Owned(whole) => index(&whole, &*self.value(key)?)?.clone(),
            },
            ("all" | "any" | "none" | "one" | "filter", [list, predicate]) => {
                self.quantify(name, &*self.value(list)?, predicate)?
            }
            (_, [operand]) => unary(name, &*self.value(operand)?).ok_or(ExpressionError::Type(name))?,
            (_, [left, right]) => {
                binary(name, &*self.value(left)?, &*self.value(right)?).ok_or(ExpressionError::Type(name))?
            }
            _ => return Err(ExpressionError::Type(name)),
        }))
    }

    fn quantify(self, name: &'static str, list: &Datum, predicate: &Expression) -> Result<Datum, ExpressionError> {
        let List(items) = list else { return Err(ExpressionError::Type(name)) };
        let mut chosen = Vec::new();
        for item in items {
            if (Scope { item, ..self }).test(predicate, name)? {
                chosen.push(item);
            }
        }
        Ok(match name {
            "all" => Bool(chosen.len() == items.len()),
            "any" => Bool(!chosen.is_empty()),
            "none" => Bool(chosen.is_empty()),
            "one" => Bool(chosen.len() == 1),
            _ => List(chosen.into_iter().cloned().collect()),
        })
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

fn unary(name: &str, operand: &Datum) -> Option<Datum> {
    let length = |length: usize| u32::try_from(length).ok().map(f64::from);
    Some(match (name, operand) {
        ("!", Bool(flag)) => Bool(!flag),
        ("isNil", _) => Bool(*operand == Nil),
        ("isNaN", Number(number)) => Bool(number.is_nan()),
        ("isInf", Number(number)) => Bool(number.is_infinite()),
        ("neg", Number(number)) => Number(-number),
        ("abs", Number(number)) => Number(number.abs()),
        ("asFloat", Number(number)) => Number(*number),
        ("asInt", Number(number)) => Number(number.trunc()),
        ("asFloat", Text(text)) => Number(text.trim().parse().ok()?),
        ("asInt", Text(text)) => Number(text.trim().parse().ok().filter(|number: &f64| number.fract() == 0.0)?),
        ("len", List(items)) => Number(length(items.len())?),
        ("len", Map(map)) => Number(length(map.len())?),
        ("len", Text(text)) => Number(length(text.chars().count())?),
        _ => return None,
    })
}

fn binary(name: &str, left: &Datum, right: &Datum) -> Option<Datum> {
    Some(match (name, left, right) {
        ("==", ..) => Bool(left == right),
        ("!=", ..) => Bool(left != right),
        ("in" | "not in", _, List(items)) => Bool(items.contains(left) == (name == "in")),
        ("in" | "not in", Text(key), Map(map)) => Bool(map.contains_key(key) == (name == "in")),
        ("contains", Text(text), Text(part)) => Bool(text.contains(part)),
        ("startsWith", Text(text), Text(part)) => Bool(text.starts_with(part)),
        ("endsWith", Text(text), Text(part)) => Bool(text.ends_with(part)),
        ("<", Number(a), Number(b)) => Bool(a < b),
        ("<=", Number(a), Number(b)) => Bool(a <= b),
        (">", Number(a), Number(b)) => Bool(a > b),
        (">=", Number(a), Number(b)) => Bool(a >= b),
        ("+", Number(a), Number(b)) => Number(a + b),
        ("-", Number(a), Number(b)) => Number(a - b),
        ("*", Number(a), Number(b)) => Number(a * b),
        ("/", Number(a), Number(b)) => Number(a / b),
        ("%", Number(a), Number(b)) => Number(a % b),
        _ => return None,
    })
}
