//! Parses an expression, and refuses what could never be evaluated.

use std::str::{Chars, FromStr};

use super::{Datum, Expression, ExpressionError, functions};

/// With these, neither parsing nor evaluating can run out of stack.
const MAX_LENGTH: usize = 1024;
const MAX_DEPTH: usize = 32;

/// Spelling, name and binding power. A longer spelling comes before its prefix.
const OPERATORS: [(&str, &str, u8); 25] = [
    ("||", "||", 1),
    ("or", "||", 1),
    ("|", "|", 1),
    ("&&", "&&", 2),
    ("and", "&&", 2),
    ("==", "==", 3),
    ("!=", "!=", 3),
    ("<=", "<=", 3),
    (">=", ">=", 3),
    ("<", "<", 3),
    (">", ">", 3),
    ("not", "not", 3),
    ("in", "in", 3),
    ("matches", "matches", 3),
    ("contains", "contains", 3),
    ("startsWith", "startsWith", 3),
    ("endsWith", "endsWith", 3),
    ("+", "+", 4),
    ("-", "-", 4),
    ("**", "**", 8),
    ("^", "**", 8),
    ("*", "*", 6),
    ("/", "/", 6),
    ("%", "%", 6),
    ("??", "default", 9),
];
const ORDERINGS: [&str; 4] = ["<=", ">=", "<", ">"];
/// `not` may stand before these.
const NEGATABLE: [&str; 5] = ["in", "matches", "contains", "startsWith", "endsWith"];

impl FromStr for Expression {
    type Err = ExpressionError;

    fn from_str(text: &str) -> Result<Self, ExpressionError> {
        if text.len() > MAX_LENGTH {
            return Err(ExpressionError::TooComplex);
        }
        let mut parser = Parser { rest: text.trim(), depth: 0, has_item: false };
        let expression = parser.expression(0)?;
        if parser.rest.is_empty() { Ok(expression) } else { Err(parser.unexpected()) }
    }
}

/// `rest` never starts with white space.
struct Parser<'a> {
    rest: &'a str,
    depth: usize,
    /// It is inside a predicate.
    has_item: bool,
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Reads what follows a backslash, with the escapes that expr has.
fn unescape(chars: &mut Chars<'_>) -> Option<char> {
    let (radix, digits, first) = match chars.next()? {
        'a' => return Some('\x07'),
        'b' => return Some('\x08'),
        'f' => return Some('\x0c'),
        'n' => return Some('\n'),
        'r' => return Some('\r'),
        't' => return Some('\t'),
        'v' => return Some('\x0b'),
        itself @ ('\\' | '\'' | '"' | '`' | '?') => return Some(itself),
        'x' | 'X' => (16, 2, 0),
        'u' => (16, 4, 0),
        'U' => (16, 8, 0),
        digit @ '0'..='3' => (8, 2, digit.to_digit(8)?),
        _ => return None,
    };
    char::from_u32((0..digits).try_fold(first, |code, _| Some(code * radix + chars.next()?.to_digit(radix)?))?)
}

/// Checks a pattern, date or duration that is written out, so that a slip shows before the first measurement.
fn apply(name: &'static str, operands: Vec<Expression>) -> Result<Expression, ExpressionError> {
    if let Some(Expression::Literal(literal @ Datum::Text(text))) = operands.last() {
        let is_usable = match name {
            "matches" => functions::pattern(text).is_some(),
            "date" | "duration" => functions::apply(name, &[literal]).is_some(),
            _ => true,
        };
        if !is_usable {
            return Err(ExpressionError::Literal(text.clone(), name));
        }
    }
    Ok(Expression::Apply(name, operands))
}

impl<'a> Parser<'a> {
    fn expression(&mut self, weakest: u8) -> Result<Expression, ExpressionError> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(ExpressionError::TooComplex);
        }
        let mut left = if self.eat("!") || self.eat("not") {
            Expression::Apply("!", vec![self.expression(5)?])
        } else if self.eat("-") {
            Expression::Apply("neg", vec![self.expression(7)?])
        } else {
            self.postfixed()?
        };
        while let Some((name, power)) = self.operator(weakest) {
            left = self.infix(left, name, power)?;
        }
        if weakest == 0 && self.eat("?") {
            left = Expression::Apply("?", vec![left, self.enclosed(":")?, self.expression(0)?]);
        }
        self.depth -= 1;
        Ok(left)
    }

    /// Takes the next operator, if that binds more strongly than `weakest`.
    fn operator(&mut self, weakest: u8) -> Option<(&'static str, u8)> {
        let (spelling, name, power) = OPERATORS.into_iter().find(|(spelling, ..)| self.after(spelling).is_some())?;
        (power > weakest && self.eat(spelling)).then_some((name, power))
    }

    fn infix(&mut self, left: Expression, name: &'static str, power: u8) -> Result<Expression, ExpressionError> {
        match name {
            "|" => self.word().and_then(|function| self.call(function, vec![left])),
            "not" => {
                let negated = NEGATABLE.into_iter().find(|name| self.eat(name)).ok_or_else(|| self.unexpected())?;
                Ok(Expression::Apply("!", vec![self.infix(left, negated, power)?]))
            }
            // It groups to the right.
            "**" => apply(name, vec![left, self.expression(power - 1)?]),
            _ if ORDERINGS.contains(&name) => {
                let mut others = vec![(name, self.expression(power)?)];
                while let Some(name) = ORDERINGS.into_iter().find(|name| self.eat(name)) {
                    others.push((name, self.expression(power)?));
                }
                Ok(Expression::Chain(left.into(), others))
            }
            _ => apply(name, vec![left, self.expression(power)?]),
        }
    }

    fn postfixed(&mut self) -> Result<Expression, ExpressionError> {
        let (mut value, mut access) = (self.atom()?, "[]");
        loop {
            // `? .5` is a choice. After one `?.`, nil passes through the rest of the chain.
            let is_optional = self.after("?.").is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()));
            if is_optional && self.eat("?.") {
                access = "?.";
            }
            let index = if self.eat("[") {
                self.enclosed("]")?
            } else if is_optional || self.eat(".") {
                Expression::Literal(Datum::Text(self.word()?.into()))
            } else {
                return Ok(value);
            };
            value = Expression::Apply(access, vec![value, index]);
        }
    }

    fn atom(&mut self) -> Result<Expression, ExpressionError> {
        match self.rest.chars().next() {
            Some(quote @ ('"' | '\'')) => self.text(quote),
            Some('0'..='9') => self.number(),
            Some('.') if self.rest[1..].starts_with(|c: char| c.is_ascii_digit()) => self.number(),
            // `.field` is short for `#.field`.
            Some('.') if self.has_item => Ok(Expression::Item),
            _ if self.has_item && self.eat("#") => Ok(Expression::Item),
            _ if self.eat("(") => self.enclosed(")"),
            _ if self.eat("{") => self.enclosed("}"),
            _ if self.eat("[") => self.list("]", Vec::new(), false).map(Expression::List),
            _ => self.named(),
        }
    }

    fn named(&mut self) -> Result<Expression, ExpressionError> {
        match self.word()? {
            "result" => Ok(Expression::Result),
            "nil" => Ok(Expression::Literal(Datum::Nil)),
            flag @ ("true" | "false") => Ok(Expression::Literal(Datum::Bool(flag == "true"))),
            word => self.call(word, Vec::new()),
        }
    }

    /// `piped` has the first argument, if a pipe supplies it.
    fn call(&mut self, word: &str, piped: Vec<Expression>) -> Result<Expression, ExpressionError> {
        let known = functions::find(word).filter(|_| self.eat("("));
        let (name, arity) = known.ok_or_else(|| ExpressionError::Unknown(word.into()))?;
        let arguments = self.list(")", piped, functions::WITH_PREDICATE.contains(&name))?;
        if !arity.contains(&arguments.len()) {
            return Err(ExpressionError::Syntax(format!("number of arguments to {name}")));
        }
        apply(name, arguments)
    }

    /// Adds to `items`. With `has_predicate`, any but the first may refer to `#`.
    fn list(
        &mut self,
        close: &str,
        mut items: Vec<Expression>,
        has_predicate: bool,
    ) -> Result<Vec<Expression>, ExpressionError> {
        let (given, had_item) = (items.len(), self.has_item);
        while !self.eat(close) {
            if items.len() > given && !self.eat(",") {
                return Err(self.unexpected());
            }
            self.has_item = had_item || has_predicate && !items.is_empty();
            items.push(self.expression(0)?);
        }
        self.has_item = had_item;
        Ok(items)
    }

    fn enclosed(&mut self, close: &str) -> Result<Expression, ExpressionError> {
        let inner = self.expression(0)?;
        if self.eat(close) { Ok(inner) } else { Err(self.unexpected()) }
    }

    fn number(&mut self) -> Result<Expression, ExpressionError> {
        let mut previous = ' ';
        let continues = |c: char| {
            let is_exponent_sign = matches!(c, '+' | '-') && matches!(previous, 'e' | 'E');
            previous = c;
            c.is_ascii_digit() || matches!(c, '.' | '_' | 'e' | 'E') || is_exponent_sign
        };
        let error = self.unexpected();
        let number = self.take_while(continues).replace('_', "").parse().map_err(|_| error)?;
        Ok(Expression::Literal(Datum::Number(number)))
    }

    fn text(&mut self, quote: char) -> Result<Expression, ExpressionError> {
        let bad_escape = || ExpressionError::Syntax("escape in a string".into());
        let mut text = String::new();
        let mut chars = self.rest[1..].chars();
        while let Some(c) = chars.next() {
            match c {
                '\\' => text.push(unescape(&mut chars).ok_or_else(bad_escape)?),
                _ if c == quote => {
                    self.rest = chars.as_str().trim_start();
                    return Ok(Expression::Literal(Datum::Text(text)));
                }
                _ => text.push(c),
            }
        }
        Err(ExpressionError::Syntax("end inside a string".into()))
    }

    fn word(&mut self) -> Result<&'a str, ExpressionError> {
        Some(self.take_while(is_word)).filter(|word| !word.is_empty()).ok_or_else(|| self.unexpected())
    }

    fn take_while(&mut self, mut test: impl FnMut(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !test(c)).unwrap_or(self.rest.len()));
        self.rest = rest.trim_start();
        taken
    }

    /// What follows a token, if that comes next.
    fn after(&self, token: &str) -> Option<&'a str> {
        self.rest.strip_prefix(token).filter(|rest| !(token.ends_with(is_word) && rest.starts_with(is_word)))
    }

    fn eat(&mut self, token: &str) -> bool {
        self.after(token).inspect(|rest| self.rest = rest.trim_start()).is_some()
    }

    fn unexpected(&self) -> ExpressionError {
        ExpressionError::Syntax(self.rest.chars().next().map_or("end".into(), |c| format!("{c:?}")))
    }
}
