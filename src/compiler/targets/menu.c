// A tuning file is JSON: {"reprise_tuning": 1, "choices": {SIGNATURE: CHOICE, ...}}. It can only
// pick from a menu, so it cannot make a program wrong. What it says of other menus or choices is
// unused.
#include "compiler/targets/menu.h"

#include <math.h>
#include <string.h>

#include "base/json.h"

struct rp_menus {
  rp_table by_signature;
  const json_t *tuned;
};

static const json_t *read_tuning(rp_arena *arena, const char *text) {
  json_t *file;
  if (!strncmp(text, "\xef\xbb\xbf", 3)) text += 3;
  rp_throw_if(arena, rp_json_load(text, "the tuning file", &file));
  rp_arena_defer(arena, rp_json_release, file);
  int version;
  json_t *choices;
  if (json_unpack(file, "{s:i, s:o}", "reprise_tuning", &version, "choices", &choices) ||
      !json_is_object(choices))
    rp_throw(arena, RP_ERROR_FORMAT, "the tuning file was not written by `reprise tune`");
  if (version != 1)
    rp_throw(arena, RP_ERROR_UNSUPPORTED,
             "the tuning file has version %d: it needs a later Reprise", version);
  return choices;
}

rp_menu *rp_menu_for(rp_emitter *e, const char *signature, const rp_knobs *knobs) {
  rp_arena *arena = e->graph->arena;
  if (!e->menus) {
    e->menus = RP_NEW(arena, struct rp_menus, 1);
    e->menus->by_signature.arena = arena;
    if (e->options->tuning) e->menus->tuned = read_tuning(arena, e->options->tuning);
  }
  rp_menu *menu = rp_table_get(&e->menus->by_signature, signature, strlen(signature));
  if (menu) return menu;
  menu = RP_NEW(arena, rp_menu, 1);
  *menu = (rp_menu){.signature = signature, .knobs = knobs};
  rp_table_put(&e->menus->by_signature, signature, strlen(signature), menu);
  return menu;
}

rp_menu *rp_menu_within(rp_emitter *e, const rp_menu *menu, const char *more) {
  return rp_menu_for(e, rp_arena_format(e->graph->arena, "%s, %s", menu->signature, more),
                     menu->knobs);
}

const char *rp_choice_text(rp_arena *arena, const rp_knobs *knobs, const rp_choice *choice) {
  rp_text text = {.arena = arena};
  for (int i = 0; i < knobs->count; i++)
    rp_text_add(&text, "%s%s=%d", i ? " " : "", knobs->names[i], choice->knobs[i]);
  return text.chars;
}

// False if the text is not what rp_choice_text gives.
static bool parse_choice(const char *text, const rp_knobs *knobs, rp_choice *choice) {
  for (int i = 0; i < knobs->count; i++) {
    size_t length = strlen(knobs->names[i]);
    if (strncmp(text, knobs->names[i], length) != 0 || text[length] != '=') return false;
    char *end;
    choice->knobs[i] = (int16_t)strtol(text + length + 1, &end, 10);
    text = end + (*end == ' ');
  }
  return !*text;
}

float rp_menu_least(rp_menu *menu) {
  if (menu->least) return menu->least;
  menu->least = INFINITY;
  RP_EACH (choice, menu->choices) menu->least = fminf(menu->least, choice->microseconds);
  return menu->least;
}

static void choose(rp_emitter *e, rp_menu *menu) {
  const char *text = json_string_value(json_object_get(e->menus->tuned, menu->signature));
  rp_choice named = {0};
  bool tuned = text && parse_choice(text, menu->knobs, &named);
  RP_EACH (choice, menu->choices) {
    bool is_named = tuned && !memcmp(choice->knobs, named.knobs, sizeof named.knobs);
    if (is_named || !menu->chosen || choice->microseconds < menu->chosen->microseconds)
      menu->chosen = choice;
    if (is_named) break;
  }
  if (!menu->chosen)
    rp_graph_fail(e->graph, RP_ERROR_UNSUPPORTED, "the target has no kernel for %s",
                  menu->signature);
}

const rp_choice *rp_menu_choose(rp_emitter *e, rp_menu *menu) {
  if (!menu->chosen) choose(e, menu);
  return e->hooks->choose ? e->hooks->choose(e, menu) : menu->chosen;
}
