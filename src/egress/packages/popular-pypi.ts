/** Widely used projects, by their normalised names. A model listed them; no download counts were consulted. */
export const POPULAR_PYPI = `
aiobotocore aiohttp alembic ansible anthropic anyio argcomplete arrow asyncpg attrs awscli azure-core
azure-identity babel bcrypt beautifulsoup4 black bleach boto3 botocore build cachetools celery certifi cffi
chardet charset-normalizer click colorama coverage cryptography cython dask datasets decorator django
djangorestframework dnspython docker docutils elasticsearch fastapi filelock flake8 flask fsspec gitpython
google-api-core google-auth google-cloud-storage greenlet grpcio gunicorn hatchling httpcore httplib2 httpx
huggingface-hub hypothesis idna importlib-metadata iniconfig ipykernel ipython isort itsdangerous jinja2
jmespath joblib jsonschema jupyter jupyterlab keras kubernetes langchain lightgbm loguru lxml markdown
markupsafe marshmallow matplotlib more-itertools msgpack mypy networkx nltk notebook numba numpy oauthlib
openai opencv-python openpyxl orjson packaging pandas paramiko pathspec pendulum pexpect pillow platformdirs
playwright plotly pluggy poetry polars pre-commit prometheus-client prompt-toolkit protobuf psutil psycopg
psycopg2 psycopg2-binary pyarrow pyasn1 pycparser pycryptodome pycryptodomex pydantic pydantic-core pygame
pygments pyinstaller pyjwt pylint pymongo pymssql pymysql pynacl pyopenssl pyparsing pyserial pyspark pytest
pytest-asyncio pytest-cov pytest-mock python-dateutil python-dotenv pytz pyyaml pyzmq redis regex reportlab
requests requests-oauthlib requests-toolbelt rich ruff s3transfer scapy scikit-image scikit-learn scipy scrapy
seaborn selenium sentry-sdk setuptools shapely simplejson sniffio soupsieve spacy sphinx sqlalchemy sqlparse
starlette statsmodels streamlit stripe sympy tabulate tenacity tensorflow termcolor tiktoken tokenizers tomli
tomlkit torch torchaudio torchvision tornado tqdm transformers twine twisted typer typing-extensions tzdata
urllib3 uvicorn uvloop virtualenv websocket-client websockets werkzeug wheel wrapt xgboost xlsxwriter xmltodict
`
  .trim()
  .split(/\s+/);
