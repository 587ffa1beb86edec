/* Spins, and then calls back into Java. */
#include <jni.h>

static __attribute__((noinline)) jlong spin_in_c(jlong rounds) {
    volatile jlong value = 0;
    for (jlong i = 0; i < rounds; i++)
        value = i;
    return value;
}

JNIEXPORT jlong JNICALL Java_demo_Work_intoNative(JNIEnv *env, jclass work, jlong rounds) {
    jmethodID back = (*env)->GetStaticMethodID(env, work, "backInJava", "(J)J");
    return spin_in_c(3 * rounds) + (*env)->CallStaticLongMethod(env, work, back, rounds);
}
