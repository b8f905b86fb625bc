#include "compiler/targets/cuda/operand.h"

rp_route rp_operand_route(rp_graph *g, const rp_operand *o) {
  if (rp_operand_has_map(g, o, NULL)) return RP_ROUTE_BULK;
  if (rp_operand_is_copy(g, o)) return RP_ROUTE_COPY;
  return rp_operand_runs_down(g, o) ? RP_ROUTE_DOWN : RP_ROUTE_ACROSS;
}

void rp_print_filler(rp_printer *p, const rp_operand *o, const char *name, int64_t groups) {
  rp_graph *g = p->graph;
  rp_open(p, "auto %s = [&](int row, int group, char *to)", name);
  rp_expr batch = rp_bind_var(p, o->batch.size, "block.batch");
  rp_expr row = rp_bind_var(p, o->rows.size, "row"), elements[8];
  rp_operand_group(g, o, batch, row, rp_bind_var(p, groups, "group"), elements);
  if (rp_group_is_copy(g, o, elements)) {
    const char *offset =
        rp_print(p, rp_with(g, RP_OP_MUL, elements[0]->args[0], 16 / rp_group_elements(o)));
    const char *gate = rp_print(p, elements[0]->args[1]);
    rp_line(p, "copy_16(to, a%u + %s, %s);",
            rp_draft_use(p->step, elements[0]->value, RP_ACCESS_READ), offset, gate);
  } else {
    rp_print_loads(p, (rp_exprs){elements, (size_t)rp_group_elements(o), 8}, RP_LOADS_ALL,
                   INT32_MAX);
    rp_line(p, "*(Words *)to = {%s};", rp_pack_text(p, o->type, elements, rp_group_elements(o)));
  }
  rp_close(p, ";");
}
