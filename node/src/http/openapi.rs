//! Makes the OpenAPI description from the types that the handlers take and return.

use axum::{
    Json,
    extract::State,
    handler::Handler,
    response::{IntoResponse, Response},
    routing::{MethodFilter, MethodRouter},
};
use bytes::Bytes;
use http::{Method, header::CONTENT_TYPE};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use super::{
    Shared,
    extract::{Body, Path, Query, RawBody},
    failure::{Failure, Refusal},
};
use crate::native::Native;

const ABOUT: &str = "Any node takes any request. Request bodies are JSON whatever their content type, and unknown \
    keys are refused. A request with the header `Holdfast-Cluster-Id` is refused by a node of any other cluster.";
const REFUSALS: &str = "Refused with 400, 401, 403, 404, 409, 413, 421 or 429; 503: nothing was changed, try \
    another node; 504: the outcome is unknown; 507: the disk is full.";

/// One method on one path.
pub(super) struct Operation {
    pub(super) path: &'static str,
    pub(super) router: MethodRouter<Shared>,
    method: Method,
    signature: fn(&mut Draft<'_>),
    told: Value,
    example: Value,
}

pub(super) fn on<H, Marker, Parts>(method: Method, path: &'static str, handler: H) -> Operation
where
    H: Handler<Marker, Shared> + Signature<Parts>,
    Marker: 'static,
{
    let filter = MethodFilter::try_from(method.clone()).expect("a usual method");
    let router = axum::routing::on(filter, handler);
    Operation { path, router, method, signature: H::describe, told: json!({}), example: json!({}) }
}

impl Operation {
    pub(super) fn named(self, id: &str, summary: &str) -> Self {
        self.telling("operationId", id).telling("summary", summary)
    }

    pub(super) fn noting(self, note: &str) -> Self {
        self.telling("description", note)
    }

    /// It needs no credentials.
    pub(super) fn open(self) -> Self {
        self.telling("security", json!([]))
    }

    /// Its body or, if it has none, its query. The tests make this very request.
    pub(super) fn example(self, example: Value) -> Self {
        Self { example, ..self }
    }

    fn telling(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.told[key] = value.into();
        self
    }
}

/// An operation's description, while its handler's types add to it.
pub(super) struct Draft<'a> {
    operation: Value,
    example: &'a Value,
    requests: &'a mut SchemaGenerator,
    replies: &'a mut SchemaGenerator,
}

impl Draft<'_> {
    pub(super) fn reply<T: JsonSchema>(&mut self, status: &str, media_type: &str) {
        let content = json!({media_type: {"schema": self.replies.subschema_for::<T>()}});
        self.operation["responses"][status] = json!({"description": "Done.", "content": content});
    }

    fn body<T: JsonSchema>(&mut self) {
        let content =
            json!({"schema": self.requests.subschema_for::<T>(), "example": self.example});
        self.operation["requestBody"]["content"]["application/json"] = content;
    }
}

/// What a handler takes or returns.
pub(super) trait Part {
    fn describe(_: &mut Draft<'_>) {}
}

impl Part for Native {}
impl Part for Method {}
impl Part for State<Shared> {}
/// The path itself names its parameters.
impl<T> Part for Path<T> {}

impl<T: JsonSchema> Part for Query<T> {
    fn describe(draft: &mut Draft<'_>) {
        let query = draft.requests.subschema_for::<T>().to_value();
        let parameters =
            query["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
                let required =
                    query["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
                let mut parameter =
                    json!({"name": name, "in": "query", "required": required, "schema": schema});
                if let Some(example) = draft.example.get(name) {
                    parameter["example"] = example.clone();
                }
                parameter
            });
        draft.operation["parameters"] = parameters.collect();
    }
}

impl<T: JsonSchema> Part for Body<T> {
    fn describe(draft: &mut Draft<'_>) {
        draft.body::<T>();
    }
}

impl<T: JsonSchema> Part for RawBody<T> {
    fn describe(draft: &mut Draft<'_>) {
        draft.body::<T>();
        draft.operation["requestBody"]["content"]["application/octet-stream"] = json!({});
    }
}

impl<T: JsonSchema> Part for Json<T> {
    fn describe(draft: &mut Draft<'_>) {
        draft.reply::<T>("200", "application/json");
    }
}

/// A handler, with the types of its arguments.
pub(super) trait Signature<Parts> {
    fn describe(draft: &mut Draft<'_>);
}

macro_rules! signatures {
    ($(($($part:ident)*))*) => {$(
        impl<H, F, Reply: Part, $($part: Part),*> Signature<($($part,)*)> for H
        where
            H: Fn($($part),*) -> F,
            F: Future<Output = Result<Reply, Failure>>,
        {
            fn describe(draft: &mut Draft<'_>) {
                $($part::describe(draft);)*
                Reply::describe(draft);
            }
        }
    )*};
}
signatures!(() (A) (A B) (A B C) (A B C D));

/// The finished document.
#[derive(Clone)]
pub(super) struct Description(Bytes);

impl IntoResponse for Description {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "application/json")], self.0).into_response()
    }
}

impl Part for Description {
    fn describe(draft: &mut Draft<'_>) {
        draft.reply::<Value>("200", "application/json");
    }
}

pub(super) fn describe(sections: &[(&str, Vec<Operation>)]) -> Description {
    let settings = SchemaSettings::draft2020_12()
        .with(|it| it.definitions_path = "/components/schemas".into());
    let mut requests = settings.clone().with(|it| it.inline_subschemas = true).into_generator();
    let (mut replies, mut paths) = (settings.for_serialize().into_generator(), json!({}));
    for (tag, Operation { path, method, signature, told, example, .. }) in
        sections.iter().flat_map(|(tag, operations)| operations.iter().map(move |it| (tag, it)))
    {
        let mut draft = Draft {
            operation: told.clone(),
            example,
            requests: &mut requests,
            replies: &mut replies,
        };
        draft.operation["tags"] = json!([tag]);
        draft.operation["responses"] = json!({"default": {"$ref": "#/components/responses/Error"}});
        signature(&mut draft);
        paths[path][method.as_str().to_lowercase()] = draft.operation;
        paths[path]["parameters"] = path.split('/').filter_map(path_parameter).collect();
    }
    let refusal = json!({"application/json": {"schema": replies.subschema_for::<Refusal>()}});
    let schemas: Map<_, _> = replies.take_definitions(true);
    let basic = json!({"type": "http", "scheme": "basic", "description": "Access key and secret, once a user exists."});
    let license = json!({"name": "Apache-2.0", "identifier": "Apache-2.0"});
    let document = json!({
        "openapi": "3.1.0",
        "info": {"title": "Holdfast HTTP API", "version": "1", "description": ABOUT, "license": license},
        "servers": [{"url": "/"}],
        "security": [{}, {"basic": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"basic": basic},
            "responses": {"Error": {"description": REFUSALS, "content": refusal}},
            "schemas": schemas,
        },
    });
    Description(document.to_string().into())
}

fn path_parameter(segment: &str) -> Option<Value> {
    let name = segment.strip_prefix('{')?.strip_suffix('}')?;
    let example = match name {
        "client" => json!("2-5c01a7e3"),
        "topic" => json!("orders"),
        "group" => json!("billing"),
        "queue" => json!(0),
        "node" => json!(9),
        "access_key" => json!("shop"),
        _ => json!("from-a-reply"),
    };
    let schema = json!({"type": if example.is_string() { "string" } else { "integer" }});
    Some(
        json!({"name": name, "in": "path", "required": true, "schema": schema, "example": example}),
    )
}
