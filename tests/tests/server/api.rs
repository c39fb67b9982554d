//! The HTTP API as the node describes it, and calls made from that description's examples.

use anyhow::{Context, Result, bail, ensure};
use holdfast_tests::{Http, Reply};
use http::Method;
use serde_json::Value;

pub(crate) struct Api(pub(crate) Value);

pub(crate) struct Operation<'a> {
    pub(crate) id: &'a str,
    pub(crate) method: Method,
    pub(crate) path: &'a str,
    pub(crate) description: &'a Value,
}

impl Api {
    pub(crate) async fn of(http: &Http) -> Result<Self> {
        http.get("/v1/openapi.json").await?.ok().map(Self)
    }

    pub(crate) fn operations(&self) -> impl Iterator<Item = Operation<'_>> {
        entries(&self.0["paths"]).flat_map(|(path, item)| {
            entries(item).filter_map(|(method, description)| {
                let id = description["operationId"].as_str()?;
                Some(Operation {
                    id,
                    method: method.to_uppercase().parse().ok()?,
                    path,
                    description,
                })
            })
        })
    }

    /// Makes the example's request. `changes` replaces parameters, and those keys that the body may have.
    pub(crate) async fn call(
        &self,
        http: &Http,
        operation: &Operation<'_>,
        changes: &Value,
    ) -> Result<Reply> {
        let (mut path, mut query) = (operation.path.to_owned(), Vec::new());
        let lists =
            [&self.0["paths"][operation.path]["parameters"], &operation.description["parameters"]];
        for parameter in
            lists.into_iter().filter_map(Value::as_array).flatten().map(|it| self.resolved(it))
        {
            let name = parameter["name"].as_str().context("a parameter has no name")?;
            let Some(value) = changes.get(name).or(parameter.get("example")) else { continue };
            let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            match parameter["in"].as_str() {
                Some("path") => path = path.replace(&format!("{{{name}}}"), &value),
                _ => query.push(format!("{name}={value}")),
            }
        }
        let content = &operation.description["requestBody"]["content"]["application/json"];
        let mut body = content["example"].clone();
        if !body.is_null() {
            let schema = self.resolved(&content["schema"]);
            for (key, value) in
                entries(changes).filter(|(key, _)| schema["properties"].get(key).is_some())
            {
                body[key] = value.clone();
            }
            self.check(schema, &body)
                .with_context(|| format!("the request of {}", operation.id))?;
        }
        let body = if body.is_null() { String::new() } else { body.to_string() };
        http.request(operation.method.clone(), &format!("{path}?{}", query.join("&")), body).await
    }

    pub(crate) fn resolved<'a>(&'a self, item: &'a Value) -> &'a Value {
        let target = item["$ref"].as_str().map(|target| target.trim_start_matches('#'));
        target.map_or(item, |target| {
            self.0.pointer(target).unwrap_or_else(|| panic!("{target} is not defined"))
        })
    }

    /// Stricter than JSON Schema: a key that is not described is a fault.
    pub(crate) fn check(&self, schema: &Value, value: &Value) -> Result<()> {
        let schema = self.resolved(schema);
        let kind = match value {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(number) if number.is_u64() => "integer",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        };
        let allowed = &schema["type"];
        let listed = |list: &Value, item: Value| list.as_array().map(|list| list.contains(&item));
        ensure!(
            allowed.is_null() || allowed == kind || listed(allowed, kind.into()) == Some(true),
            "{value} is not {allowed}"
        );
        ensure!(
            listed(&schema["enum"], value.clone()) != Some(false),
            "{value} is not in {}",
            schema["enum"]
        );
        if allowed.is_null() {
            return Ok(());
        }
        for item in value.as_array().into_iter().flatten() {
            self.check(&schema["items"], item)?;
        }
        for key in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            ensure!(value.get(key).is_some(), "{key} is missing from {value}");
        }
        for (key, item) in entries(value) {
            let Some(schema) = schema["properties"].get(key).or(schema.get("additionalProperties"))
            else {
                bail!("{key} is not described")
            };
            self.check(schema, item).with_context(|| format!("in {key}"))?;
        }
        Ok(())
    }
}

pub(crate) fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}
