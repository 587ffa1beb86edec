#include "storage/identity.h"

static const char *spell(Identity *identity, Field field, bool wanted, int64_t number) {
    if (!wanted)
        return "";
    g_snprintf(identity->digits[field], sizeof(identity->digits[field]), "%" G_GINT64_FORMAT,
               number);
    return identity->digits[field];
}

void identity_of_actor(Identity *identity, const Segment *segment, uint32_t number, uint16_t cpu,
                       uint32_t fields) {
    const Actor *actor = segment_actor(segment, number);
    const Program *program = segment_program(segment, actor->program);
    const char *texts[N_PROGRAM_TEXTS];
    for (ProgramText i = 0; i < N_PROGRAM_TEXTS; i++)
        texts[i] = string_pool_get(segment->strings, program->texts[i]);
    const char **values = identity->values, **others = identity->others;
    for (Field field = 0; field < N_STORED_FIELDS; field++)
        others[field] = "";

#define SPELL(field, known, value)                                                                 \
    spell(identity, field, (fields & FIELD_BIT(field)) && (known), value)
    fields |= fields & FIELD_BIT(FIELD_THREAD) ? FIELD_BIT(FIELD_TID) : 0;
    values[FIELD_PID] = SPELL(FIELD_PID, actor->pid != ACTOR_MERGED, actor->pid);
    values[FIELD_STARTED] = SPELL(FIELD_STARTED, actor->started > 0, actor->started * MILLISECOND);
    values[FIELD_TID] = others[FIELD_THREAD] = SPELL(FIELD_TID, actor->tid > 0, actor->tid);
    values[FIELD_CPU] = SPELL(FIELD_CPU, cpu != CHUNK_NO_CPU, cpu);
    others[FIELD_USER] = SPELL(FIELD_USER, program->uid != CHUNK_NO_UID, program->uid);
    values[FIELD_USER] = *texts[PROGRAM_USER] ? texts[PROGRAM_USER] : others[FIELD_USER];
    others[FIELD_CONTAINER] = texts[PROGRAM_CONTAINER_ID];
    values[FIELD_CONTAINER] =
        *texts[PROGRAM_CONTAINER_NAME] ? texts[PROGRAM_CONTAINER_NAME] : others[FIELD_CONTAINER];
    values[FIELD_COMM] = texts[PROGRAM_COMM];
    values[FIELD_EXE] = texts[PROGRAM_EXE];
    values[FIELD_BUILD_ID] = texts[PROGRAM_BUILD_ID];
    values[FIELD_UNIT] = texts[PROGRAM_UNIT];
    values[FIELD_POD] = texts[PROGRAM_POD];
    values[FIELD_NAMESPACE] = texts[PROGRAM_NAMESPACE];
    values[FIELD_THREAD] = string_pool_get(segment->strings, actor->thread);
}

bool identity_is_selected(const Identity *identity, const Selection *selection) {
    for (Field field = 0; field < N_STORED_FIELDS; field++)
        if (selection->filters[field] &&
            !selection_accepts(selection, field, identity->values[field], identity->others[field]))
            return false;
    return true;
}
