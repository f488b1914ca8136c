/* Edits, instantiates and launches graphs, and keeps their user objects alive. */
#include <algorithm>

#include "capture.h"

/* Shared by all who hold a user object. */
struct Lifetime {
    void (*destroy)(void *) = nullptr;
    void *argument = nullptr;

    ~Lifetime() {
        thread_run([function = destroy, object = argument] {
            set_in_callback(true);
            function(object);
            set_in_callback(false);
        });
    }
};

/* The program's own references to one. */
struct UserObject {
    Ref<Lifetime> lifetime;
    unsigned references = 0;
};

struct Executable {
    struct Step {
        Node node;
        std::vector<size_t> after;
    };
    Context *context = nullptr;
    uint64_t context_id = 0;
    std::vector<Step> steps; /* each after those that it follows */
    std::vector<Ref<Lifetime>> objects;
    Ref<Task> last_launch;
};

Node *graph_add(Graph &graph, const std::vector<Node *> &after) {
    Node *node = graph.nodes.emplace_back(std::make_shared<Node>()).get();
    node->graph = &graph;
    node->after = after;
    return node;
}

static Result add_event_node(Node **node, Graph *graph, Node *const *after, size_t count,
                             Event *event, Ref<Event> Node::*role) {
    REQUIRE(handle_find(graph) && handle_find(event), INVALID_VALUE);
    for (size_t i = 0; i < count; i++)
        REQUIRE(after[i] && after[i]->graph == graph && std::count(after, after + i, after[i]) == 0,
                INVALID_VALUE);
    *node = graph_add(*graph, {after, after + count});
    (*node)->*role = handle_find(event);
    return OK;
}

API(cuGraphAddEventRecordNode,
    (Node * *node, Graph *graph, Node *const *after, size_t count, Event *event),
    (node, graph, after, count, event)) {
    return add_event_node(node, graph, after, count, event, &Node::records);
}

API(cuGraphAddEventWaitNode,
    (Node * *node, Graph *graph, Node *const *after, size_t count, Event *event),
    (node, graph, after, count, event)) {
    return add_event_node(node, graph, after, count, event, &Node::awaits);
}

API(cuGraphAddDependencies, (Graph * graph, Node *const *from, Node *const *to, size_t count),
    (graph, from, to, count)) {
    REQUIRE(handle_find(graph), INVALID_VALUE);
    for (size_t i = 0; i < count; i++) {
        REQUIRE(from[i] && to[i] && from[i] != to[i], INVALID_VALUE);
        REQUIRE(from[i]->graph == graph && to[i]->graph == graph, INVALID_VALUE);
        REQUIRE(std::count(to[i]->after.begin(), to[i]->after.end(), from[i]) == 0, INVALID_VALUE);
        to[i]->after.push_back(from[i]);
    }
    return OK;
}

API(cuGraphRemoveDependencies, (Graph * graph, Node *const *from, Node *const *to, size_t count),
    (graph, from, to, count)) {
    REQUIRE(handle_find(graph), INVALID_VALUE);
    for (size_t i = 0; i < count; i++) {
        REQUIRE(to[i] && to[i]->graph == graph, INVALID_VALUE);
        auto edge = std::find(to[i]->after.begin(), to[i]->after.end(), from[i]);
        REQUIRE(edge != to[i]->after.end(), INVALID_VALUE);
        to[i]->after.erase(edge);
    }
    return OK;
}

API(cuGraphGetNodes, (Graph * graph, Node **nodes, size_t *count), (graph, nodes, count)) {
    REQUIRE(handle_find(graph), INVALID_VALUE);
    *count = nodes ? std::min(*count, graph->nodes.size()) : graph->nodes.size();
    for (size_t i = 0; nodes && i < *count; i++)
        nodes[i] = graph->nodes[i].get();
    return OK;
}

static bool is_finished_graph(const Graph *graph) {
    for (auto &entry : forever<Handles<Capture>>())
        if (entry.second->graph.get() == graph)
            return false;
    return handle_find(graph) != nullptr;
}

API(cuGraphDestroy, (Graph * graph), (graph)) {
    return is_finished_graph(graph) && handle_remove(graph) ? OK : INVALID_VALUE;
}

/* Fails on a cycle. */
static Result put_in_order(const Graph &graph, std::vector<Executable::Step> &steps) {
    std::map<const Node *, size_t> placed;
    while (steps.size() < graph.nodes.size()) {
        const size_t before = steps.size();
        for (const Ref<Node> &node : graph.nodes) {
            std::vector<size_t> after;
            for (const Node *earlier : node->after)
                if (placed.count(earlier) > 0)
                    after.push_back(placed[earlier]);
            if (after.size() == node->after.size() &&
                placed.emplace(node.get(), steps.size()).second)
                steps.push_back({*node, after});
        }
        REQUIRE(steps.size() > before, INVALID_VALUE);
    }
    return OK;
}

API(cuGraphInstantiateWithFlags, (Executable * *handle, Graph *graph, uint64_t),
    (handle, graph, 0)) {
    auto made = std::make_shared<Executable>();
    TRY(context_current(&made->context));
    REQUIRE(is_finished_graph(graph), INVALID_VALUE);
    TRY(put_in_order(*graph, made->steps));
    made->context_id = made->context->id;
    made->objects = graph->objects;
    *handle = handle_add(made);
    return OK;
}

API(cuGraphExecDestroy, (Executable * handle), (handle)) {
    return handle_remove(handle) ? OK : INVALID_VALUE;
}

static Result check_events(const Executable &graph) {
    for (const Executable::Step &step : graph.steps)
        for (const Event *event : {step.node.records.get(), step.node.awaits.get()})
            if (event && !handle_find(event)) {
                report("a graph is launched after one of its events was destroyed");
                return INVALID_HANDLE;
            }
    return OK;
}

/* Events are read and recorded now, as if each node were a call made at the launch. */
API(cuGraphLaunch, (Executable * graph, Stream *handle), (graph, handle)) {
    Ref<Stream> stream;
    TRY(stream_open(handle, &stream));
    REQUIRE(handle_find(graph) && graph->context->id == graph->context_id, INVALID_VALUE);
    if (stream->capture)
        return capture_spoil(*stream->capture, CAPTURE_UNSUPPORTED);
    TRY(check_events(*graph));
    Tasks tasks = stream_predecessors(*stream);
    tasks.push_back(graph->last_launch);
    tasks = {task_add(graph->context, tasks, {})};
    for (const Executable::Step &step : graph->steps) {
        Tasks after = {tasks[0], step.node.awaits ? step.node.awaits->last : nullptr};
        for (size_t earlier : step.after)
            after.push_back(tasks[earlier + 1]);
        tasks.push_back(task_add(graph->context, after, step.node.work));
        if (step.node.records) {
            step.node.records->last = tasks.back();
            step.node.records->capture = nullptr;
        }
    }
    stream->last = task_add(stream->context, tasks, [held = graph->objects] {});
    graph->last_launch = stream->last;
    return OK;
}

API(cuUserObjectCreate,
    (UserObject * *object, void *argument, void (*destroy)(void *), unsigned count, unsigned flags),
    (object, argument, destroy, count, flags)) {
    REQUIRE(destroy && count > 0 && flags == 1, INVALID_VALUE);
    auto lifetime = std::make_shared<Lifetime>();
    lifetime->destroy = destroy;
    lifetime->argument = argument;
    *object = handle_add(std::make_shared<UserObject>(UserObject{lifetime, count}));
    return OK;
}

API(cuUserObjectRetain, (UserObject * object, unsigned count), (object, count)) {
    REQUIRE(handle_find(object) && count > 0, INVALID_VALUE);
    object->references += count;
    return OK;
}

API(cuUserObjectRelease, (UserObject * object, unsigned count), (object, count)) {
    REQUIRE(handle_find(object) && count > 0 && count <= object->references, INVALID_VALUE);
    object->references -= count;
    if (object->references == 0)
        handle_remove(object);
    return OK;
}

API(cuGraphRetainUserObject, (Graph * graph, UserObject *object, unsigned count, unsigned moves),
    (graph, object, count, moves)) {
    REQUIRE(handle_find(graph) && handle_find(object) && count > 0, INVALID_VALUE);
    graph->objects.push_back(object->lifetime);
    return moves ? cuUserObjectRelease_body(object, count) : OK;
}
