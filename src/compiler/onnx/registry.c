// The table of ops, which the linker gathers from the op files, and the search for what it lacks.
#include <stdlib.h>
#include <string.h>

#include "compiler/onnx/trace.h"
#include "compiler/plugins/plugins.h"

extern const rp_operators *const __start_rp_operator_tables[] __attribute__((visibility("hidden")));
extern const rp_operators *const __stop_rp_operator_tables[] __attribute__((visibility("hidden")));

#define EACH_OPERATOR(op)                                                                          \
  for (const rp_operators *const *table = __start_rp_operator_tables;                              \
       table < __stop_rp_operator_tables; table++)                                                 \
    for (const rp_operator *op = (*table)->items; op < (*table)->items + (*table)->count; op++)

static const char *domain_of(const rp_operator *op) { return op->domain ? op->domain : ""; }

const rp_operator *rp_find_operator(const char *domain, const char *name, int64_t version) {
  const rp_operator *best = NULL;
  EACH_OPERATOR(op) {
    if (op->name[0] == name[0] && op->since <= version && !strcmp(op->name, name) &&
        !strcmp(domain_of(op), domain) && (!best || op->since > best->since))
      best = op;
  }
  return best;
}

const rp_operator *rp_node_operator(const rp_onnx_node *node, int64_t version) {
  return rp_plugin_find(node->domain, node->op, 0)
             ? &rp_plugin_operator
             : rp_find_operator(node->domain, node->op, version);
}

static int compare_operators(const void *left, const void *right) {
  const rp_operator *a = *(const rp_operator *const *)left, *b = *(const rp_operator *const *)right;
  int order = strcmp(domain_of(a), domain_of(b));
  if (!order) order = strcmp(a->name, b->name);
  return order ? order : a->since - b->since;
}

rp_operator_list rp_all_operators(rp_arena *arena) {
  rp_operator_list all = {0};
  EACH_OPERATOR(op) { RP_PUSH(arena, all, op); }
  if (all.count) qsort(all.items, all.count, sizeof *all.items, compare_operators);
  return all;
}

const rp_onnx_function *rp_find_function(rp_arena *arena, const rp_model *model,
                                         const rp_onnx_node *node) {
  if (!model->functions.count || rp_plugin_find(node->domain, node->op, 0) ||
      (!*node->domain && rp_find_operator("", node->op, INT64_MAX)))
    return NULL;
  return rp_named(&model->functions,
                  rp_function_key(arena, node->domain, node->op, node->overload));
}

int64_t rp_opset_version(rp_opsets opsets, const char *domain) {
  RP_EACH (opset, opsets)
    if (!strcmp(opset->domain, domain)) return opset->version;
  // Tools that add a vendor's op often forget to import its domain, whose versions start at 1.
  return *domain ? 1 : 0;
}

rp_opsets rp_function_opsets(rp_arena *arena, const rp_model *model,
                             const rp_onnx_function *function) {
  rp_opsets opsets = {0};
  RP_EACH (opset, function->opsets) RP_PUSH(arena, opsets, *opset);
  RP_EACH (opset, model->opsets) {
    bool own = false;
    RP_EACH (other, function->opsets) own |= !strcmp(other->domain, opset->domain);
    if (!own) RP_PUSH(arena, opsets, *opset);
  }
  return opsets;
}

typedef struct {
  const rp_onnx_node *first;
  int64_t version;
  size_t count;
} gap;

typedef struct {
  rp_arena *arena;
  const rp_model *model;
  rp_table seen_gaps, seen_functions;
  RP_LIST(gap *) gaps;
  RP_LIST(const rp_onnx_function *) functions;
} survey;

static void add_gap(survey *s, const rp_onnx_node *node, int64_t version) {
  const char *key = rp_function_key(s->arena, node->domain, node->op, "");
  gap *found = rp_named(&s->seen_gaps, key);
  if (!found) {
    found = rp_arena_copy(s->arena, &(gap){node, version, 0}, 1, sizeof *found);
    rp_name(&s->seen_gaps, key, found);
    RP_PUSH(s->arena, s->gaps, found);
  }
  found->count++;
}

static void survey_graph(survey *s, const rp_onnx_graph *graph, rp_opsets opsets) {
  if (rp_opset_version(opsets, "") > RP_NEWEST_OPSET)
    rp_throw(s->arena, RP_ERROR_UNSUPPORTED,
             "'%s' uses opset %lld, and the newest that this Reprise knows is %d. Export it with "
             "an earlier opset, or update Reprise",
             s->model->path, (long long)rp_opset_version(opsets, ""), RP_NEWEST_OPSET);
  RP_EACH (node, graph->nodes) {
    const rp_onnx_function *function = rp_find_function(s->arena, s->model, node);
    int64_t version = rp_opset_version(opsets, node->domain);
    if (!function && !rp_node_operator(node, version)) add_gap(s, node, version);
    if (function && !rp_table_get(&s->seen_functions, &function, sizeof function)) {
      rp_table_put(&s->seen_functions, &function, sizeof function, function);
      RP_PUSH(s->arena, s->functions, function);
    }
    RP_EACH (attribute, node->attributes)
      if (attribute->graph) survey_graph(s, attribute->graph, opsets);
  }
}

static const char *reason(rp_arena *arena, const gap *missing) {
  const rp_onnx_node *node = missing->first;
  if (!strcmp(node->domain, "ai.onnx.ml")) return "; the ai.onnx.ml domain is not supported";
  if (!strcmp(node->domain, "com.microsoft.nchwc"))
    return "; onnxruntime laid this out for one CPU: give the original model, or save it at "
           "ORT_ENABLE_EXTENDED";
  if (strstr(node->domain, ".training")) return "; training ops are not supported";
  if (!*node->domain && (!strncmp(node->op, "String", 6) || !strcmp(node->op, "RegexFullMatch") ||
                         !strcmp(node->op, "TfIdfVectorizer")))
    return "; ops on strings and text are not supported";
  if (!rp_find_operator(node->domain, node->op, INT64_MAX)) return "";
  return rp_arena_format(arena, "; it needs a later opset than the model's %lld",
                         (long long)missing->version);
}

void rp_require_operators(rp_arena *arena, const rp_model *model) {
  survey s = {
      .arena = arena, .model = model, .seen_gaps.arena = arena, .seen_functions.arena = arena};
  survey_graph(&s, &model->graph, model->opsets);
  for (size_t i = 0; i < s.functions.count; i++)
    survey_graph(&s, &s.functions.items[i]->body,
                 rp_function_opsets(arena, model, s.functions.items[i]));
  if (!s.gaps.count) return;
  // A message has a limit. With many gaps it leaves out the nodes, so that all the ops fit.
  enum { MOST_DETAILED = 16 };
  rp_text list = {.arena = arena};
  RP_EACH (at, s.gaps) {
    const rp_onnx_node *node = (*at)->first;
    rp_text_add(&list, "\n  %s%s%s", node->domain, *node->domain ? "." : "", node->op);
    if (s.gaps.count > MOST_DETAILED) continue;
    rp_text_add(&list, ", in %.160s", rp_onnx_node_text(arena, node));
    if ((*at)->count > 1) rp_text_add(&list, " and %zu more", (*at)->count - 1);
    rp_text_add(&list, "%s", reason(arena, *at));
  }
  rp_throw(
      arena, RP_ERROR_UNSUPPORTED,
      "'%s' uses %zu unsupported op%s. Export it with the ops of docs/operators.md instead, or "
      "load a plugin:%s",
      model->path, s.gaps.count, s.gaps.count == 1 ? "" : "s", list.chars);
}
