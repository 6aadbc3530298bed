use crate::Era;

/// The four things that a server lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl List {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    /// The result's member that holds the entries.
    pub fn field(self) -> &'static str {
        match self {
            Self::Templates => "resourceTemplates",
            _ => self.capability(),
        }
    }

    /// The entry's member that names it.
    pub fn key(self) -> &'static str {
        match self {
            Self::Tools | Self::Prompts => "name",
            Self::Resources => "uri",
            Self::Templates => "uriTemplate",
        }
    }

    pub fn capability(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources | Self::Templates => "resources",
        }
    }

    /// The notification that says it changed.
    pub fn notice(self) -> &'static str {
        match self {
            Self::Tools => "notifications/tools/list_changed",
            Self::Prompts => "notifications/prompts/list_changed",
            Self::Resources | Self::Templates => "notifications/resources/list_changed",
        }
    }

    /// The member of a `subscriptions/listen` filter that asks for that notification.
    pub fn filter(self) -> &'static str {
        match self {
            Self::Tools => "toolsListChanged",
            Self::Prompts => "promptsListChanged",
            Self::Resources | Self::Templates => "resourcesListChanged",
        }
    }
}

/// Every request that a client may make. Any other is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Initialize,
    Discover,
    Ping,
    SetLevel,
    List(List),
    CallTool,
    GetPrompt,
    ReadResource,
    Complete,
    Subscribe,
    Unsubscribe,
    Listen,
    GetTask,
    UpdateTask,
    CancelTask,
    /// Of the old era's tasks. Only the gateway sends it.
    TaskResult,
}

/// Each with the only era that has it, if it is not in both.
const METHODS: [(Method, &str, Option<Era>); 18] = [
    (Method::CallTool, "tools/call", None),
    (Method::List(List::Tools), "tools/list", None),
    (Method::List(List::Prompts), "prompts/list", None),
    (Method::List(List::Resources), "resources/list", None),
    (Method::List(List::Templates), "resources/templates/list", None),
    (Method::GetPrompt, "prompts/get", None),
    (Method::ReadResource, "resources/read", None),
    (Method::Complete, "completion/complete", None),
    (Method::Initialize, "initialize", Some(Era::Old)),
    (Method::Ping, "ping", Some(Era::Old)),
    (Method::SetLevel, "logging/setLevel", Some(Era::Old)),
    (Method::Subscribe, "resources/subscribe", Some(Era::Old)),
    (Method::Unsubscribe, "resources/unsubscribe", Some(Era::Old)),
    (Method::Discover, "server/discover", Some(Era::New)),
    (Method::Listen, "subscriptions/listen", Some(Era::New)),
    (Method::GetTask, "tasks/get", Some(Era::New)),
    (Method::UpdateTask, "tasks/update", Some(Era::New)),
    (Method::CancelTask, "tasks/cancel", Some(Era::New)),
];

impl Method {
    pub fn parse(name: &str, era: Era) -> Option<Self> {
        let found =
            METHODS.iter().find(|row| row.1 == name && row.2.is_none_or(|only| only == era));
        found.map(|row| row.0)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::TaskResult => "tasks/result",
            _ => METHODS.iter().find(|row| row.0 == self).map_or("", |row| row.1),
        }
    }

    /// The parameter that says what the request is about, which `Mcp-Name` mirrors.
    pub fn named_by(self) -> Option<&'static str> {
        match self {
            Self::CallTool | Self::GetPrompt => Some("name"),
            Self::ReadResource => Some("uri"),
            Self::GetTask | Self::UpdateTask | Self::CancelTask => Some("taskId"),
            _ => None,
        }
    }

    /// Whether the server may ask the client for input before it answers.
    pub fn takes_input(self) -> bool {
        matches!(self, Self::CallTool | Self::GetPrompt | Self::ReadResource | Self::TaskResult)
    }
}

/// Methods of notifications, other than the changes of a [`List`].
pub mod notice {
    pub const INITIALIZED: &str = "notifications/initialized";
    pub const CANCELLED: &str = "notifications/cancelled";
    pub const PROGRESS: &str = "notifications/progress";
    pub const LOG: &str = "notifications/message";
    pub const RESOURCE_UPDATED: &str = "notifications/resources/updated";
    pub const ROOTS_CHANGED: &str = "notifications/roots/list_changed";
    pub const ELICITATION_COMPLETE: &str = "notifications/elicitation/complete";
    pub const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
    pub const TASK: &str = "notifications/tasks";
}
