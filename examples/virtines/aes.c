/*
 * OpenSSL's AES, with each buffer enciphered in a VM of its own.
 *
 *   virtine-cc -O2 aes.c -lcrypto -o aes
 *   ./aes KEY IV <plain >enciphered    as `openssl enc -aes-256-cbc -K KEY -iv IV` does
 */
#include <err.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <virtine.h>

enum { KEY_SIZE = 32, BLOCK = 16, CHUNK = 16384 };

static EVP_CIPHER *cipher;

/* OpenSSL's start-up costs far more than a call, so it goes in the snapshot. */
void virtine_init(void)
{
	cipher = EVP_CIPHER_fetch(NULL, "AES-256-CBC", NULL);
}

/* Returns the number of bytes in `out`, or 0. Only the last chunk is short, and it gets the padding. */
VIRTINE static int encipher(const unsigned char key[KEY_SIZE], const unsigned char iv[BLOCK], int size,
                            const unsigned char in[size], unsigned char out[size + BLOCK])
{
	EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
	int body = 0, padding = 0;

	if (!EVP_EncryptInit_ex(context, cipher, NULL, key, iv) ||
	    !EVP_EncryptUpdate(context, out, &body, in, size) ||
	    (size < CHUNK && !EVP_EncryptFinal_ex(context, out + body, &padding)))
		return 0;
	return body + padding; /* the reset frees the context */
}

static void read_hex(const char *text, unsigned char *to, size_t size)
{
	size_t got;

	if (!OPENSSL_hexstr2buf_ex(to, size, &got, text, 0) || got != size)
		errx(2, "'%s' is not %zu bytes in hexadecimal", text, size);
}

int main(int argc, char **argv)
{
	static unsigned char key[KEY_SIZE], iv[BLOCK], in[CHUNK], out[CHUNK + BLOCK];
	int size, made;

	if (argc != 3)
		errx(2, "usage: aes KEY IV");
	read_hex(argv[1], key, sizeof(key));
	read_hex(argv[2], iv, sizeof(iv));
	do {
		size = (int)fread(in, 1, sizeof(in), stdin);
		made = encipher(key, iv, size, in, out);
		/* A result is the guest's word, so it is checked before it is used as a size. */
		if (made < BLOCK || made > size + BLOCK)
			errx(1, "the cipher failed");
		fwrite(out, 1, made, stdout);
		memcpy(iv, out + made - BLOCK, BLOCK);
	} while (size == CHUNK);
	return ferror(stdin) || fflush(stdout) != 0;
}
